"""The base of every error, and the errors of making machine code."""


class EmberError(Exception):
    """The base of every error that emberjit raises."""


class BuildError(EmberError):
    """Machine code could not be built or loaded. The message names the cause."""


class Unsupported(Exception):
    """A compiler declines some code, which a slower tier then runs. The message says why."""
