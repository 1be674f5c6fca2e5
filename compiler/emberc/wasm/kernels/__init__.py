"""Decodes and validates binary modules, as jobs. Only the builder imports this package."""
