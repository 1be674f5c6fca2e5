"""The clocks and the calendar of the `os` library."""
