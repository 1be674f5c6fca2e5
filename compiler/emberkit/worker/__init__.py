"""Compiling out of the process: `queue` says what goes first, `processes` starts workers, and `serving` is one."""

import emberkit.environment  # noqa: F401 (It notes the working folder before the host can change it.)
from emberkit.worker.queue import COMPILER, NO_MEMORY, Demand, Task

__all__ = ["COMPILER", "NO_MEMORY", "Demand", "Task"]
