"""Experiments on the VM, and ways to watch it. The core imports none of this until it is asked for."""

from emberjit.lab import coverage
from emberjit.lab.comparing import Comparison, compare
from emberjit.lab.sweeps.results import Sweep
from emberjit.lab.sweeps.running import sweep

__all__ = ["Comparison", "Sweep", "compare", "coverage", "sweep"]
