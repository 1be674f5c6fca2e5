"""The jobs around the column machine: they make its code, feed it rows, and total or fit its results."""
