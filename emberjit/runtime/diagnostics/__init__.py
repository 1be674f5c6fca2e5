"""What a VM can say about a run: errors, tracebacks, counts and history."""
