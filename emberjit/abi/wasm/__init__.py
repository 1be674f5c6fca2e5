"""What the WebAssembly kernels are built from."""
