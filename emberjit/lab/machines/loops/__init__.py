"""The dispatch loops of the machines. Each is an extension of its own, so that only those in use are built."""
