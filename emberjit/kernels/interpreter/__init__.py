"""The dispatch loop, and a handler for each fused instruction.

A handler does the common case itself and returns `GO`. For the rest it calls `suspend`, and returns the status of a
slow path. A function named `..._handler` makes a handler from accessors, which say where its operands and its result
are, so that one definition serves every form of an instruction and the lab's machines too.
"""
