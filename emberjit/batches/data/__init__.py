"""The table that a batch runs over, in the form that the kernels read."""
