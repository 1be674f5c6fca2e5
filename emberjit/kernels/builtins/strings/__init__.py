"""The `string` and `utf8` libraries, apart from patterns."""
