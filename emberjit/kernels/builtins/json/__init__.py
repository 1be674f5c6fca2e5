"""The `json` module, which follows RFC 8259.

Decoding and encoding are loops of small steps, and nothing recurses. The tables that are open lie on the Lua stack, as
the arguments of a private built-in. So the work can pause after any step, and a collection repeats only one step.
Those arguments may come back from a damaged snapshot, and are checked whenever the work resumes.
"""
