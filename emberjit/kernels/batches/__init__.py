"""The loop over the rows of a batch."""
