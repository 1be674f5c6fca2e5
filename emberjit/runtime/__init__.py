"""The host's side of a running VM: its array, its code, and the requests that the kernel returns with."""
