"""Tagged values, and the heap that they refer to: allocation, strings, the collector and the write barrier."""
