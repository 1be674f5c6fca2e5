"""Runs the command line for `python -m emberjit`."""

from emberjit.cli import main

main()
