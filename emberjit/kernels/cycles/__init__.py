"""Lets Python's collector free the reference cycles that pass through a VM.

Python cannot see that a handle leads, through the heap, to a host object. It sees only a list that holds every host
object for as long as the VM lives. So for the length of each full collection, the host objects that only handles lead
to are *lent*: they move out of that list into a *mirror*, made of Python objects, of the paths that lead to them.
Whatever survives is taken back when the collection ends, or sooner if anything claims the VM.

The heap is only read, so a script notices nothing unless a cycle has in fact been dropped.
"""
