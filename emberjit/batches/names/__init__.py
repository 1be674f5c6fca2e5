"""Works out which of a program's globals are columns."""
