"""The built-in functions. Those that must call back hand the call to a twin in `emberjit/library/*.ember`."""
