"""The fuser, which translates base code to fused code in one pass over each function.

Pushes become operands, a following `SET_LOCAL` becomes the destination, a comparison takes in the jump after
it, and `POP` disappears. Wherever paths meet, every slot holds its own value, just as in base code.

`fusing` is the way in. Slots are given in bytes throughout.
"""
