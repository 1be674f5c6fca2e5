"""Which lines and branches of some scripts have run. A `Coverage` is an engine that counts them."""

from emberjit.lab.coverage.collecting import Coverage, measure
from emberjit.lab.coverage.results import Branch, FileCoverage

__all__ = ["Branch", "Coverage", "FileCoverage", "measure"]
