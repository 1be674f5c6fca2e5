"""What the host and the jobs in `kernels/columns/` hand each other. Records lie end to end, with no addresses."""

from __future__ import annotations

from typing import Final

from emberkit.structs import U32, Struct

# Gathering

END_OF_FORMULA: Final = 255
"""An opcode. Its payload is the most fuel that the formula's program pays to start."""
NO_FORMULA: Final = 254
"""An opcode that stands for a program which has to be planned alone."""


class FormulaToken(Struct):
    """A base instruction, with its constant in place.

    `LOAD_INT` has any integer, and `LOAD_CONST` the bits of a float. A name is its number among the globals, or among
    the fields, which are those of `math` and the defined words.
    """

    opcode: U32
    count: U32
    payload: int


class Gathered(Struct):
    """Starts the output of `gather_job`. The tokens follow, then the globals and the fields, each with a zero byte."""

    tokens_size: int
    global_count: int


# Translating

# What a term is.
(UNKNOWN, IN_ACCUMULATOR, IN_MEMORY, CONSTANT, MATH_TABLE, MATH_FUNCTION, DEFINED_WORD) = range(7)

# The type of a term. A mixed one is an integer in the rows of a mask, which has a slot of its own, and else a float.
(FLOATS, INTEGERS, BOOLEANS, MIXED) = range(4)
TYPE_BITS: Final = 2

AS_PREDICTION: Final = -1
"""The callee that turns any term into a float."""

# In place of an operation in a rule.
AS_FLOATS: Final = -1
REFUSED: Final = -2

MOST_ARGUMENTS: Final = 2
"""Of a function of `math`."""
MOST_SHARED_CALLS: Final = 32


class Term(Struct):
    """A value on a formula's stack.

    The payload is an operand, a function's first rule, or a word's number as a callee.
    """

    kind: int
    type: int
    payload: int


class FormulaRule(Struct):
    """How one operation does an operator, or a `math` function with some number of arguments."""

    OUTSIDE = True

    arguments: int
    on_floats: int
    on_integers: int
    converts: int
    """Whether an integer beside a float becomes a float."""
    fuel: int
    varying_fuel: int
    """The most that it may cost beyond `fuel`, on floats."""


class CallShape(Struct):
    """What is called, and with which types. A callee is the number of a rule, or else a later one for a word."""

    callee: int
    types: int
    """Each argument has `TYPE_BITS`, and the first has the lowest."""


class Template(CallShape):
    """Heads the code for a call that no single operation does. The next template follows that code.

    The code reads argument `n` as column `2n + 1`, and its mask as the next. It stores its own mask in any column.
    """

    length: int
    """It is zero if a formula cannot make this call."""
    type: int
    most_fuel: int
    slots: int


class Translation(Struct):
    """Starts the context of `translate_job`. A `Term` follows for each global and each field, and then templates."""

    rules: FormulaRule
    """The operators, by opcode, and then the functions."""
    global_count: int
    field_count: int
    is_postfix: int
    """Whether these are members of a population, which name a function in its `CALL` and have no `RETURN`."""
    predicts: int
    """Whether each is to give a float."""
    first_shared: int
    """The column for the first call that the formulas share, or zero if they are to share none."""
    fuel_limit: int


class Translated(Struct):
    """Starts the output of `translate_job`.

    The code follows, the shared calls, a `CallShape` for each template that was lacking, and then each `Refusal`.
    """

    code_size: int
    calls_size: int
    call_count: int
    lacking_size: int
    type: int
    fuel: int
    varying_fuel: int
    """These three describe the last formula."""


class Refusal(Struct):
    """Names a formula that has no code, and says how many bytes into the code it belongs."""

    number: int
    position: int


# Running

# How the host stores a column's values.
(FLOAT64, FLOAT32, INT64, INT32, INT16, INT8, UINT32, UINT16, UINT8, BOOL8, SAME_WORD) = range(11)

NO_PLACE: Final = -1


class HostColumn(Struct):
    """An array of the host, and the column of a block that it fills or is filled from."""

    place: int
    storage: int
    address: int
    """With `SAME_WORD` or `NO_PLACE`, `stride` is the word of every row."""
    stride: int


class Feed(Struct):
    """Starts the context of each job that runs column code.

    A `HostColumn` for each source follows, then the code of the shared calls, and then the job's own request.
    """

    machine: int
    """The address of the column machine."""
    block_rows: int
    exact: int
    rows: int
    width: int
    column_count: int
    calls_size: int


class StoreRequest(Struct):
    """Asks `store_job` for results. A `HostColumn` follows for each array to fill."""

    array_count: int
    program_stride: int
    """How many bytes further on each program's results go."""


class TotalRequest(Struct):
    """Asks `total_job` for each program's `Total`. The code of the loss follows."""

    scales: int
    keeps_chunks: int
    """Whether to give the totals of each chunk in turn, for `merge_totals`."""


class Total(Struct):
    """A program's loss on some rows. With scaling it is that of the best line, and the other fields are not zero."""

    loss: float
    weight: float
    mean: float
    target_mean: float
    spread: float
    """The weighted sum of the squares of the results about their mean."""
    slope: float


# Fitting

MOST_PARAMETERS: Final = 100
NO_PARAMETER: Final = -1

ADJOINT, LEFT, RIGHT, VALUE = range(1, 5)
"""The columns that a derivative rule reads: the result's derivative by the node, its operands, and the node itself."""


class DerivativeRule(Struct):
    """Says where the code lies that passes an adjoint on to an operand. Each operation has two: left, then right."""

    OUTSIDE = True

    address: int
    length: int


class FitRequest(Struct):
    """Asks `fit_job` to tune parameters, and to output them.

    Three arrays follow: which parameter each column stands for, how many each program has, and all their values.
    """

    rules: DerivativeRule
    steps: int


class Real(Struct):
    """One float of an array."""

    value: float


class Fit(Struct):
    """The state of Levenberg-Marquardt for one program. Five arrays of `Real` follow it.

    They are the best parameters, the parameters on trial, and three lower triangles with `count + 1` rows: the trial's
    Gram matrix, the best one's, and room to solve. A Gram matrix has the products of the residual and its derivatives.
    """

    count: int
    steps_left: int
    """It is negative once the fit has ended."""
    damping: float
    """It is zero until the first trial."""
