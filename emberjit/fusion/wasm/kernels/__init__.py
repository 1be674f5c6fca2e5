"""Is the translator to steps, as a job. Only the builder imports this package."""
