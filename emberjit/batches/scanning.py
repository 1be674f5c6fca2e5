"""Puts a table's rows in the order of their groups, for a scan."""

from collections.abc import Hashable, Sequence
from typing import Final

import numpy as np

from emberjit.abi.results import FIRST_FAILURE
from emberjit.batches.data.column import Column
from emberjit.batches.data.table import Data, InputTable, plain_name
from emberjit.batches.options import Options
from emberjit.batches.rows.groups import Groups
from emberjit.batches.rows.jobs import BatchJob
from emberjit.batches.rows.local import run_rows
from emberjit.batches.watch import Watch
from emberjit.errors import ConversionError
from emberjit.limits import Limits
from emberjit.runtime.loading.sources import as_program

_NUMBERING: Final = """
local numbers, count, NIL, NAN, MOMENTS = {}, 0, {}, {}, {}

-- Numbers each pair of a group so far and a key, in the order in which they first appear.
function number(group, key)
  local own = numbers[group]
  if not own then
    own = {}
    numbers[group] = own
  end
  local known = own[key]
  if known then return known end
  if key == nil or key ~= key then
    key = key == nil and NIL or NAN
  elseif type(key) == "table" then
    error()
  elseif type(key) == "userdata" then
    own[MOMENTS] = own[MOMENTS] or {}
    own, key = own[MOMENTS], tostring(key)
  end
  if not own[key] then own[key], count = count, count + 1 end
  return own[key]
end
"""
"""Grouping is itself a scan, so it reads every type of column, and holds no GIL."""


def _one_group(rows: int) -> Groups:
    is_first = np.zeros(rows, bool)
    is_first[:1] = True
    return Groups(np.arange(rows), is_first)


def _numbered_by_script(groups: np.ndarray, name: str, table: InputTable, watch: Watch) -> np.ndarray:
    """Numbers each distinct pair of a group so far and a key, and returns each row's number."""
    limits = Limits(fuel=None, memory=None)
    options = Options("number", limits=limits, engine="interpreter")
    data = Data(table.rows, {"group": Column(groups), "key": table.column(name)})
    with watch.apart(limits) as unhurried:
        job = BatchJob(as_program(_NUMBERING))
        outcomes = run_rows([job], data, 0, options, 1, unhurried, groups=_one_group(table.rows))
    if outcomes.has_failure:
        row = int((outcomes.tags >= FIRST_FAILURE).argmax())
        raise ConversionError("a list or a struct cannot be the key of a group", f"column {name!r}, row {row}")
    numbers: np.ndarray = outcomes.payloads[0]
    return numbers


def _numbered_by_arithmetic(groups: np.ndarray, key: Column, bound: int) -> np.ndarray | None:
    """Does the same for integers that lie close enough together for every number to stay below `bound`."""
    if key.pool is not None or key.values.dtype.kind == "f":
        return None
    values = key.values.astype(np.int64)
    if key.missing is not None:
        values[key.missing] = values[key.missing.argmin()]
    least = int(values.min())
    count = int(values.max()) - least + 2  # The last is for nil.
    if (int(groups.max()) + 1) * count > bound:
        return None
    values -= least
    if key.missing is not None:
        values[key.missing] = count - 1
    numbers: np.ndarray = groups * count + values
    return numbers


def groups_of(table: InputTable, by: Hashable | Sequence[Hashable] | None, watch: Watch) -> Groups:
    """Orders the rows by group, and otherwise keeps their order. Nil is a key, and so is NaN."""
    is_one = table.name_of(by) is not None or not isinstance(by, list | tuple)
    names = [] if by is None else [plain_name(by)] if is_one else [*map(plain_name, by)]  # type: ignore[call-overload]
    for name in names:
        if name not in table:
            raise table.no_column(f"the key {name!r} in `by`", name)
    if not names or not table.rows:
        return _one_group(table.rows)
    shift = table.rows.bit_length()
    numbers = np.zeros(table.rows, np.int64)
    for name in names:
        quick = _numbered_by_arithmetic(numbers, table.column(name), 1 << 63 - shift)
        numbers = _numbered_by_script(numbers, name, table, watch) if quick is None else quick
    # Sorting one word that holds both the group and the row is several times as quick as a stable sort.
    words = numbers << shift | np.arange(table.rows)
    words.sort()
    return Groups(words & (1 << shift) - 1, np.diff(words >> shift, prepend=-1) != 0)
