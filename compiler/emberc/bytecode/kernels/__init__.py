"""The kernels that read and verify a packed program."""
