"""The names that built-ins and services had in earlier releases. Stored snapshots refer to them by name."""

from typing import Final

from emberc.source import as_text

FORMER_NAMES: Final = {"_twin": "_set_fallback"}
"""Maps each former name to today's. Add a line whenever a built-in or a service is renamed."""

_LONGEST_NAME: Final = 80


def current_name(stored: bytes) -> str:
    """Returns today's name for the built-in or service that a snapshot calls `stored`."""
    name = as_text(stored[:_LONGEST_NAME])
    return FORMER_NAMES.get(name, name)
