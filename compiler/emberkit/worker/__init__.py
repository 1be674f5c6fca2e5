"""Compiling out of the process: `queue` says what goes first, `processes` starts workers, and `serving` is one."""

from emberkit.worker.queue import COMPILER, NO_MEMORY, Demand, Task

__all__ = ["COMPILER", "NO_MEMORY", "Demand", "Task"]
