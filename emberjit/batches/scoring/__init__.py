"""Scores, predicts with and fits many programs on one table, for searches."""
