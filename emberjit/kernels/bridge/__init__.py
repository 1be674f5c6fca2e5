"""What the host calls to put values into a VM, start a call, or restore a snapshot."""
