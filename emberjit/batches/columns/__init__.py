"""Runs numeric programs a block of rows at a time, on the processor's vector unit."""

from emberjit.batches.columns.planning import ColumnProgram, plan

__all__ = ["ColumnProgram", "plan"]
