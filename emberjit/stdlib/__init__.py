"""The half of the standard library that is not in the kernels: Ember for what calls back, Python for services."""

from emberjit.stdlib import loading

__all__ = ["loading"]
"""Importing these defines the services that every VM has."""
