"""The numbers that kernels and the host exchange: tags, flags and statuses."""

from typing import Final

from emberc.operators import OPERATORS

# Tags of values. A heap object's kind is the tag of the values that refer to it.
NIL: Final = 0
FALSE: Final = 1
TRUE: Final = 2
INTEGER: Final = 3
FLOAT: Final = 4
BUILTIN: Final = 5
STRING: Final = 6
"""At most `MAX_SHORT_STRING` bytes, and interned. This and every later tag refers to the heap."""
LONG_STRING: Final = 7
TABLE: Final = 8
CLOSURE: Final = 9
BOUND: Final = 10
"""A built-in function together with values of its own."""
THREAD: Final = 11
USERDATA: Final = 12
CELL: Final = 13
TAG_COUNT: Final = 14

# Kinds of heap object that no value refers to.
BLOCK: Final = 14
FINALIZER: Final = 15
MOVED: Final = 16
AWAITED: Final = 17

TYPE_NAMES: Final = (
    *("nil", "boolean", "boolean", "number", "number", "function", "string", "string"),
    *("table", "function", "function", "thread", "userdata", "userdata"),
)

# Flags of tables.
WATCHED: Final = 1
"""It is a metatable, or on an `__index` chain, so cached facts depend on it."""
HAS_INDEXES: Final = 2
"""Its hash part may hold positive integer keys."""
GIVES_WEAK_KEYS: Final = 4
GIVES_WEAK_VALUES: Final = 8
FINALIZABLE: Final = 16
FROM_DICT: Final = 32
"""It came from Python as a dict, and goes back as one."""
HOLDS_NONE: Final = 64
"""It came as a list that held `None`, so its gaps do not make it a dict."""
ENDS_IN_NONE: Final = 128
"""That list's last item was `None`, so the nils at the end of the array belong to it, until the array grows."""
ORIGIN_FLAGS: Final = FROM_DICT | HOLDS_NONE | ENDS_IN_NONE
ORIGIN_SHIFT: Final = 5
"""A snapshot stores those three flags, shifted down by this much."""

# Kinds of userdata, which are kept in its flags.
IS_VIEW: Final = 1
IS_NULL: Final = 2
IS_MOMENT: Final = 3
IS_EXPOSED: Final = 4
USERDATA_KINDS: Final = 5

# States of a thread.
FRESH: Final = 0
SUSPENDED: Final = 1
RUNNING: Final = 2
NORMAL: Final = 3
DEAD: Final = 4
CRASHED: Final = 5

MOST_NESTED: Final = 195
"""How many coroutines may be resuming one another, which is about what PUC Lua allows."""

# A step of the machine ends in a status. A built-in may give its count of results instead, so all are negative.
# These name the next step.
EXECUTE: Final = -1
"""Run the instruction at `pc`."""
INVOKE: Final = -2
"""Call `callee` with the arguments above it, up to `top`. The frame that waits for it is already pushed."""
DELIVER: Final = -3
"""Hand the results from `callee` up to `top` to the topmost frame."""
THROW: Final = -4
"""Raise `error` from the topmost frame, with `top` as the first free slot."""
UNWIND: Final = -5
"""Go on raising `error`, which any message handler has seen."""
FAULT: Final = -15
"""Put the recorded runtime error into words, and raise it from the topmost frame."""

# These mean something to the step that is under way.
GO: Final = -6
"""A handler has finished, and the registers are still in the processor."""
NEXT: Final = -7
"""A slow path has finished its instruction."""
RETRY: Final = -8
"""Go on with the step in `action`, without a test of the fuel."""
DELEGATE: Final = -9
"""The built-in would have to call back, so its Lua fallback takes the call."""

# These interrupt the step in `action`, which starts again afterwards.
COLLECT: Final = -10
OUT_OF_FUEL: Final = -11
OUT_OF_MEMORY: Final = -12
GROW: Final = -13
"""The array must hold `wanted_capacity` bytes."""
FLUSH: Final = -14
"""The host must take the buffered output."""

# These leave the next step to the host.
HOST_CALL: Final = -16
FINISHED: Final = -17
UNCAUGHT: Final = -18
"""An error is about to reach the host, which may now read the frames."""
FAILED: Final = -19
OUT_OF_OUTPUT: Final = -20
DECLINED: Final = -22
LEFT_NATIVE: Final = -23
"""Like `RETRY`, but the instruction at `pc` is interpreted even if native code starts there."""
WANTS_NATIVE: Final = -24
"""The function at `pc` is to be compiled before its first call goes on."""

NATIVE_FUEL_MARGIN: Final = 8
"""Native code stops this far short of the end of a slice, and leaves the pause itself to the interpreter."""

CONTINUE: Final = -21
"""The step of an instruction that was interrupted for the host. Its frame is pushed meanwhile."""


NEXT_PAIR, NO_MORE_PAIRS = 1, 2
"""How `next` went, for native code."""


# Markers: frames that wait for results on behalf of the runtime. They continue the numbering of what an
# instruction does with results, in `emberjit.fusion.forms`.
FOR_HOST: Final = -10
FOR_COROUTINE: Final = -11
FOR_PCALL: Final = -12
FOR_XPCALL: Final = -13
FOR_HANDLER: Final = -14
FOR_UNWINDING: Final = -15
FOR_CLOSING: Final = -16
FOR_FINALIZERS: Final = -17
FIRST_MARKER: Final = FOR_HOST
MARKER_COUNT: Final = 8

WORDS: Final = (
    *(each.metamethod for each in OPERATORS.values()),
    *("__index", "__newindex", "__len", "__eq", "__lt", "__le", "__concat", "__call", "__close"),
    *("__gc", "__mode", "__name", "__metatable", "__tostring", "__pairs"),
    *TYPE_NAMES,
    "error in error handling",
)
"""Strings that every VM keeps at hand. The operators come first, in the order of their opcodes."""

ON_MOD, ON_POW, ON_IDIV = (OPERATORS[name].event for name in ("mod", "pow", "idiv"))
ON_DIV, ON_NEG, ON_BNOT = (OPERATORS[name].event for name in ("div", "neg", "bnot"))
(ON_INDEX, ON_NEWINDEX, ON_LEN, ON_EQ, ON_LT, ON_LE, ON_CONCAT, ON_CALL, ON_CLOSE) = range(14, 23)
(ON_GC, ON_MODE, ON_NAME, ON_METATABLE, ON_TOSTRING, ON_PAIRS, FIRST_TYPE_NAME) = range(23, 30)
HANDLER_FAILED: Final = len(WORDS) - 1

KNOWN_BUILTINS: Final = (
    *("next", "select", "error", "_ipairs_step", "_resumer", "_host_call", "_next_finalizer", "pcall"),
    *("_gmatch_step", "_resume_search", "_substitution_step", "_resume_substitution"),
    "xpcall",
    *("json.decode", "json.encode", "json.array", "json.object", "_resume_decoding", "_resume_encoding"),
)
"""Built-ins that other kernels refer to. They take the first numbers; the rest follow by name."""

(BUILTIN_NEXT, BUILTIN_SELECT, BUILTIN_ERROR, BUILTIN_IPAIRS_STEP) = range(4)
(BUILTIN_RESUMER, BUILTIN_HOST_CALL, BUILTIN_NEXT_FINALIZER, BUILTIN_PCALL) = range(4, 8)
(BUILTIN_GMATCH_STEP, BUILTIN_RESUME_SEARCH, BUILTIN_SUBSTITUTION_STEP, BUILTIN_RESUME_SUBSTITUTION) = range(8, 12)
BUILTIN_XPCALL: Final = 12
(BUILTIN_JSON_DECODE, BUILTIN_JSON_ENCODE, BUILTIN_JSON_ARRAY, BUILTIN_JSON_OBJECT) = range(13, 17)
(BUILTIN_RESUME_DECODING, BUILTIN_RESUME_ENCODING) = range(17, 19)
