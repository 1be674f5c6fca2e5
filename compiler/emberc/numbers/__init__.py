"""The kernels that read and combine numbers. The compiler and the VM share them, so that the two always agree."""
