"""The kernels that enter native code, and that native code calls."""
