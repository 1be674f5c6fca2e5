"""Checking a stored result against the type that a batch was told to return."""

from emberc.numbers.arithmetic import is_integral
from emberjit.abi.codes import FLOAT, GO, INTEGER, NIL, OUT_OF_FUEL
from emberjit.abi.layout import State
from emberjit.abi.moments import DAY_SECONDS
from emberjit.abi.results import (
    AS_BINARY,
    AS_DATE,
    AS_DURATION,
    AS_FLOAT,
    AS_INTEGER,
    AS_LIST,
    AS_MAP,
    AS_STRUCT,
    AS_TEXT,
    AS_TIMESTAMP,
    BINARY,
    DICT,
    LIST,
    MISFIT,
    MOMENT,
    MOMENT_FRACTION,
    MOMENT_SECONDS,
    PENDING,
    RECORD,
    SEVERAL,
    TEXT,
    TOO_HEAVY,
    VALUE_WEIGHT,
    ResultStore,
    ResultWriter,
    Shape,
)
from emberkit.structs import Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import bits_of, compare_bytes, fabs, float_from_bits, likely, unlikely


@inline
def is_among(tag: int, tags: int) -> bool:
    """Tells whether a tag's bit is set."""
    return tags >> tag & 1 != 0


@inline
def _is_within(shape: Shape, number: int) -> bool:
    return shape.least <= number and number <= shape.most


@inline
def _number_fits(shape: Shape, tag: int, payload: int) -> bool:
    """Tells whether a number keeps its value in a shape. Only a float may be rounded, to a narrower one or to ticks."""
    number = float_from_bits(payload) if tag == FLOAT else float(payload)
    if shape.kind == AS_DURATION:
        return fabs(number) <= float_from_bits(shape.largest)
    if shape.kind == AS_INTEGER:
        return _is_within(shape, payload) if tag == INTEGER else is_integral(number) and _is_within(shape, int(number))
    if shape.kind != AS_FLOAT:
        return False
    if tag == INTEGER:
        return _is_within(shape, payload) and is_integral(number) and int(number) == payload
    return fabs(number) <= float_from_bits(shape.largest) or number - number != 0  # As NaN and infinity do.


@inline
def _moment_fits(shape: Shape, words: Words) -> bool:
    seconds = words[MOMENT_SECONDS]
    nanoseconds = words[MOMENT_FRACTION] & 0xFFFFFFFF
    utc_offset = words[MOMENT_FRACTION] >> 32
    if shape.kind == AS_DATE:
        return nanoseconds == 0 and (seconds + utc_offset) % DAY_SECONDS == 0
    return shape.kind == AS_TIMESTAMP and nanoseconds % shape.tick == 0 and _is_within(shape, seconds)


@inline
def _refuse(writer: ResultWriter, shape: Shape, tag: int, payload: int) -> int:
    writer.misfit_shape = shape
    writer.misfit_tag = tag
    writer.misfit_payload = payload
    return MISFIT


@inline
def _length_of(store: ResultStore, string: int) -> int:
    return store.text_ends[string + 1] - store.text_ends[string]


@inline
def _field_named(store: ResultStore, shape: Shape, string: int, guess: int) -> int:
    """Returns the place of the field that a string names, or -1. The search starts at `guess`."""
    length = _length_of(store, string)
    for step in range(shape.part_count):
        place = (guess + step) % shape.part_count
        field = shape.parts + place
        if field.name_length == length and compare_bytes(field.name, store.text + store.text_ends[string], length) == 0:
            return place
    return -1


@inline
def _fit_item(writer: ResultWriter, shape: Shape, at: int) -> int:
    return fit_value(writer, shape, writer.store.tags[at], writer.store.payloads[at])


@inline
def _fit_record(writer: ResultWriter, shape: Shape, tag: int, run: int) -> int:
    store = writer.store
    required = 0
    place = -1
    for index in range(store.payloads[run] >> 1):
        key = run + 1 + 2 * index
        place = _field_named(store, shape, store.payloads[key], place + 1)
        if place < 0:
            return _refuse(writer, shape, tag, run)
        status = _fit_item(writer, shape.parts + place, key + 1)
        if status != GO:
            return status
        required += not is_among(NIL, (shape.parts + place).as_is)
    return GO if required == shape.required_count else _refuse(writer, shape, tag, run)


@inline
def _fit_table(writer: ResultWriter, shape: Shape, tag: int, run: int) -> int:
    count = writer.store.payloads[run]
    writer.visits += count
    writer.visited_weight += VALUE_WEIGHT * count if tag == LIST else VALUE_WEIGHT * (count >> 1)
    if unlikely(writer.visits > writer.most_price):
        return OUT_OF_FUEL
    if shape.kind == AS_STRUCT and (tag == RECORD or count == 0):
        return _fit_record(writer, shape, tag, run)
    is_list = (tag == LIST or count == 0) and _is_within(shape, count)
    if shape.kind != AS_MAP and not (shape.kind == AS_LIST and is_list):
        return _refuse(writer, shape, tag, run)
    status = GO
    if shape.kind == AS_MAP and tag == LIST and count > 0:
        status = fit_value(writer, shape.parts, INTEGER, count)  # The keys are 1 to this.
    index = 0
    while index < count and status == GO:
        status = _fit_item(writer, shape.parts + (shape.part_count - 1 if tag == LIST else index & 1), run + 1 + index)
        index += 1
    return status


@kernel
def fit_value(writer: ResultWriter, shape: Shape, tag: int, payload: int) -> int:
    """Checks a stored value against a shape, and gives `GO`, `MISFIT` or `OUT_OF_FUEL`."""
    store = writer.store
    fits = is_among(tag, shape.as_is)
    if tag == TEXT or tag == BINARY:
        length = _length_of(store, payload)
        writer.visited_weight += length
        fits = (shape.kind == AS_BINARY or (shape.kind == AS_TEXT and tag == TEXT)) and _is_within(shape, length)
    elif likely(fits):
        return GO
    elif tag == INTEGER or tag == FLOAT:
        fits = _number_fits(shape, tag, payload)
    elif tag == MOMENT:
        fits = _moment_fits(shape, store.payloads + payload)
    elif tag == LIST or tag == DICT or tag == RECORD:
        return _fit_table(writer, shape, tag, payload)
    return GO if fits else _refuse(writer, shape, tag, payload)


@inline
def _fit_by_position(writer: ResultWriter, shape: Shape, tag: int, payload: int) -> int:
    """Checks a row's results against the fields of a struct, in order."""
    count = writer.store.payloads[payload] if tag == SEVERAL else 1
    if count > shape.part_count:
        return _refuse(writer, shape, tag, payload)
    status = GO
    index = 0
    while index < shape.part_count and status == GO:
        if tag == SEVERAL and index < count:
            status = _fit_item(writer, shape.parts + index, payload + 1 + index)
        else:
            status = fit_value(writer, shape.parts + index, tag if index < count else NIL, payload)
        index += 1
    return status


@inline
def _fit_root(writer: ResultWriter) -> int:
    """Checks the writer's result, and turns an integer that is wanted as a float into one, or the reverse."""
    shape = writer.shape
    tag, payload = writer.tag, writer.payload
    is_empty = (tag == LIST or tag == DICT) and writer.store.payloads[payload] == 0
    if shape.kind == AS_STRUCT and tag != RECORD and tag != NIL and not is_empty:
        return _fit_by_position(writer, shape, tag, payload)
    status = fit_value(writer, shape, tag, payload)
    if status == GO and shape.kind == AS_FLOAT and tag == INTEGER:
        writer.tag, writer.payload = FLOAT, bits_of(float(payload))
    elif status == GO and shape.kind == AS_INTEGER and tag == FLOAT:
        writer.tag, writer.payload = INTEGER, int(float_from_bits(payload))
    return status


@kernel
def fit_result(vm: State, writer: ResultWriter) -> int:
    """Checks the result that has just been stored, and returns a status.

    Arrow cannot share a table as the store does, so each further use of one adds to the price and the weight.
    """
    writer.visits = 0
    writer.visited_weight = 0
    status = _fit_root(writer)
    writer.price += max(writer.visits - (writer.store.item_count - writer.first_item), 0)
    writer.weight = max(writer.weight, writer.visited_weight)
    if unlikely(writer.price > writer.most_price or status == OUT_OF_FUEL):
        writer.price = max(writer.price, writer.most_price + 1)
        return OUT_OF_FUEL
    return TOO_HEAVY if status == GO and writer.weight > vm.memory_limit else status


@kernel
def fit_plain_results(writer: ResultWriter, tags: Bytes, payloads: Words, count: int) -> int:
    """Checks the results of the column kernel. A row whose result does not fit is pending again."""
    as_is = writer.as_is
    for row in range(count):
        tag = tags[row]
        if tag != PENDING and not is_among(tag, as_is):
            writer.tag, writer.payload = tag, payloads[row]
            tags[row] = writer.tag if _fit_root(writer) == GO else PENDING
            payloads[row] = writer.payload
    return GO
