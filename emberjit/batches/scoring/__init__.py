"""Scores many programs against a target, for program search."""
