"""The table of the IR's operations. The checker reads it, and `python -m tools.ir_reference` makes docs/ir.md of it."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from emberc.ir import lowering
from emberc.ir.checker import Shape
from emberc.operators import BITWISE, OPERATORS
from emberjit.native.types import ANY, BOUND, BUILTIN, CLOSURE, INTEGER, NUMBER, STRING, TABLE


class Variant(NamedTuple):
    """One way to do an operation, which a pass may choose."""

    about: str
    needs: tuple[int, ...] = ()
    """The types that its first operands must be known to have. Its code does not test them."""
    rest: int = ANY
    """The same, for any further operands."""


class Operation(NamedTuple):
    """One row of the table."""

    about: str
    detail: str = ""
    """What its `detail` holds, if it has one."""
    variants: Mapping[str, Variant] = {}
    needs: tuple[int, ...] = ()
    """As for a variant, but whichever is chosen."""
    shape: Shape | None = None
    """Given only for one that passes add. The lowering's own dialect has the rest."""
    is_bound: bool = False
    """Whether it is tied to its base instruction, so that a user's pass may keep, copy or drop one but not make one."""


_PLAIN: Final = {"plain": Variant("Leaves native code if a metamethod must run")}
_ON_NUMBERS: Final = {"number": Variant("Works on unboxed numbers", rest=NUMBER), **_PLAIN}
_ON_INTEGERS: Final = {"number": Variant("Works on unboxed integers", rest=INTEGER), **_PLAIN}
_FIELDS: Final = {
    "at": Variant("Goes to the entry where profiling always found the field", (TABLE,)),
    "table": Variant("Tries the lookups that have worked before", (TABLE,)),
    **_PLAIN,
}
_ELEMENTS: Final = {
    "array": Variant("Leaves native code unless the key is in the array part", (TABLE,)),
    "table": Variant("Tries the array part, and then the entries", (TABLE,)),
    **_PLAIN,
}
_CALLS: Final = {
    "closure": Variant("Goes straight to the callee's native code", (CLOSURE,)),
    "known": Variant("The same, for the one function that a `guard_function` has tested for", (CLOSURE,)),
}
_INLINE: Final = {"inline": Variant("Makes the table in place, without a call")}
_OF_A_NUMBER: Final = ("sqrt", "floor", "ceil", "abs", "sin", "cos", "tan", "asin", "acos", "exp", "log")
_INTRINSICS: Final = {
    **{f"math.{name}": Variant("That built-in, of one number", (NUMBER,)) for name in _OF_A_NUMBER},
    **dict.fromkeys(("math.min", "math.max"), Variant("That built-in, of one or more numbers", rest=NUMBER)),
    "type": Variant("`type(a)`"),
    "string.byte": Variant("`string.byte(a, b)`", (STRING, INTEGER)),
    "setmetatable": Variant("`setmetatable(a, b)`", (TABLE, TABLE)),
    "select.count": Variant('`select("#", ...)`'),
    "select.one": Variant("The first result of `select(a, ...)`", (INTEGER,)),
    "ipairs": Variant("The three results of `ipairs(a)`"),
    "pairs": Variant("The three results of `pairs(a)`", (TABLE,)),
    "_ipairs_step": Variant("One step of a loop over `ipairs`", (TABLE, INTEGER)),
    "next": Variant("One step of a loop over `pairs`", (TABLE,)),
}
_NAME: Final = "The name, as bytes. The variants `at`, `table` and `string` hold an `Access`"
_RESULTS: Final = '`"all"` if its one result is an open list, or `"one"` if that list must hold one value'
_FUNCTION: Final = "The function's index in the program"

OPERATIONS: Final[dict[str, Operation]] = {
    # Values and variables
    "move": Operation("Copies `a`"),
    "new_cell": Operation("Makes a cell, for a captured variable, that holds `a`"),
    "get_cell": Operation("Reads the cell `a`"),
    "set_cell": Operation("Stores `b` in the cell `a`"),
    "get_upvalue": Operation("Reads an upvalue of the closure `a`", "Its index", needs=(CLOSURE,), is_bound=True),
    "set_upvalue": Operation("Stores `b` in an upvalue of `a`", "Its index", needs=(CLOSURE,), is_bound=True),
    "closure": Operation(
        "Makes a closure inside the closure `a`, with the cells that follow", _FUNCTION, needs=(CLOSURE,), is_bound=True
    ),
    "vararg": Operation("Gives the values of `...`", '`"all"` if its one result is an open list', is_bound=True),
    "mark_close": Operation("Leaves native code if `a` would have to be closed"),
    "close": Operation("Leaves native code if a variable must be closed", "The lowest slot", is_bound=True),
    # Operators
    **{
        name: Operation(
            f"`a {each.symbol} b`" if each.arity == 2 else f"`{each.symbol}a`",
            variants=_ON_INTEGERS if name in BITWISE else _ON_NUMBERS,
        )
        for name, each in OPERATORS.items()
    },
    "eq": Operation("`a == b`", variants=_PLAIN),
    "ne": Operation("`a ~= b`", variants=_PLAIN),
    "lt": Operation("`a < b`", variants=_ON_NUMBERS),
    "le": Operation("`a <= b`", variants=_ON_NUMBERS),
    "not": Operation("`not a`"),
    "is_nil": Operation("`a == nil`"),
    "len": Operation(
        "`#a`",
        variants={"table": Variant("Of a table", (TABLE,)), "string": Variant("Of a string", (STRING,)), **_PLAIN},
    ),
    "concat": Operation("`a .. b .. c`, and so on", variants=_PLAIN),
    # Tables
    "get_field": Operation("`a.name`", _NAME, {**_FIELDS, "string": Variant("Finds a string's method", (STRING,))}),
    "set_field": Operation("`a.name = b`", _NAME, _FIELDS),
    "get_index": Operation("`a[b]`", "An `Access`, for the variants `array` and `table`", _ELEMENTS),
    "set_index": Operation("`a[b] = c`", "An `Access`, for the variants `array` and `table`", _ELEMENTS),
    "new_list": Operation("`{a, b, c}`, and so on", variants=_INLINE),
    "new_record": Operation("Makes a table with the operands as its fields", "Their names", _INLINE, is_bound=True),
    "extend": Operation("Adds the other operands to the new table `a`", "Where they start", is_bound=True),
    # Calls
    "call": Operation("Calls `a` with the other operands", _RESULTS, _CALLS),
    "intrinsic": Operation(
        "Does a built-in's work in place, at the same price in fuel", variants=_INTRINSICS, shape=Shape(None, None)
    ),
    "metamethod": Operation("Finds a metamethod of `a`", "The event's number", shape=Shape(1, 1), is_bound=True),
    "is_function": Operation(
        "Tells whether the closure `a` is of a certain function", _FUNCTION, needs=(CLOSURE,), shape=Shape(1, 1)
    ),
    # Guards and fuel
    "checkpoint": Operation("Marks where the interpreter could take over", "The instruction's offset", is_bound=True),
    "charge": Operation("Pays for base instructions", "The fuel"),
    "guard": Operation("Leaves native code unless `a` has one of some types", "The `Types`", shape=Shape(0, 1)),
    "guard_builtin": Operation(
        "Leaves native code unless `a` is a certain built-in", "Its index in `job.builtins`", shape=Shape(0, 1)
    ),
    "guard_function": Operation(
        "Leaves native code unless `a` is of a certain function", _FUNCTION, needs=(CLOSURE,), shape=Shape(0, 1)
    ),
    # Control
    "for_prepare": Operation(
        "Starts a numeric loop. Gives its counter, limit, step and variable, and whether it runs", is_bound=True
    ),
    "for_step": Operation(
        "Steps a numeric loop. Gives its counter and variable, and whether it goes on", is_bound=True
    ),
    "jump": Operation("Goes to its target"),
    "branch": Operation("Goes to its first target if `a` is true in Lua's sense, and otherwise to its second"),
    "return": Operation("Returns its operands"),
    "tail_call": Operation(
        "Returns what a call of `a` gives",
        variants={**_CALLS, "builtin": Variant("Calls a built-in", (BUILTIN | BOUND,))},
    ),
    "exit": Operation("Leaves native code", "The reason, for the report", shape=Shape(0, 0, ends_block=True)),
}

DIALECT: Final = lowering.DIALECT | {name: each.shape for name, each in OPERATIONS.items() if each.shape}
