"""Runs a *job*: a kernel that turns bytes into bytes, as each stage of a compiler does.

A job has a workspace to itself. That holds a stack, so that the job can recurse on a thread of any size, pause
anywhere, and fail without unwinding, and an arena, which is given up as a whole when the job ends.

`layout` has the structs, `jobs` and `steps` are the host's side, and `kernels` has what a job is written with.
"""
