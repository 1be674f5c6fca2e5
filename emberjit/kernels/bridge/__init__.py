"""Calls and values across the boundary with Python.

Python code can move both the heap and the array. So a kernel that may run some takes a `Port` first, and reads
`port.vm` anew afterwards. One that takes a `State` first may make Python objects, and so start Python's collector, but
the VM is `BUSY` then and nothing can enter it.
"""
