"""Writes dates as C's `strftime` does in the C locale, whatever the locale of the process."""

from typing import Final

from emberc.numbers.numerals import MINUS, PLUS, ZERO
from emberjit.abi.layout import State
from emberjit.abi.prices import CONVERSION_FUEL, FAST_SCAN_SHIFT
from emberjit.kernels.builtins.strings.pieces import exceeds_memory_limit
from emberjit.kernels.builtins.times.dates import Date, days_in_year
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_literal, extend_text
from emberjit.kernels.heap.tagged import pay
from emberjit.kernels.numbers.numerals import add_integer
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import find_byte, literal_bytes, literal_length, unsigned_quotient, unsigned_remainder

_SPACE: Final = ord(" ")
_PERCENT: Final = ord("%")
_ABBREVIATED: Final = 3

_NAME_WIDTH: Final = 10
"""A list of names gives each this many bytes, padded with spaces."""
_DAYS: Final = "Sunday    Monday    Tuesday   Wednesday Thursday  Friday    Saturday  "
_MONTHS: Final = (
    "January   February  March     April     May       June      "
    "July      August    September October   November  December  "
)


@inline
def _is_one_of(letter: int, letters: str) -> bool:
    return find_byte(literal_bytes(letters), letter, literal_length(letters)) >= 0


@inline
def _is(letter: int, name: str) -> bool:
    return letter == literal_bytes(name)[0]


@kernel
def add_listed_name(vm: State, names: str, index: int, is_abbreviated: bool) -> None:
    """Appends one of a list of names, counted from zero."""
    name = literal_bytes(names) + index * _NAME_WIDTH
    add_bytes(vm, name, _ABBREVIATED if is_abbreviated else find_byte(name, _SPACE, _NAME_WIDTH))


@kernel
def add_two_digits(vm: State, number: int) -> None:
    """Appends a number from 0 to 99, with a leading zero."""
    digits = extend_text(vm, 2)
    if digits:
        digits[0] = ZERO + unsigned_quotient(number, 10)
        digits[1] = ZERO + unsigned_remainder(number, 10)


@inline
def _days_since_monday(date: Date) -> int:
    return (date.weekday + 5) % 7


@inline
def _add_iso_week_part(vm: State, date: Date, letter: int) -> None:
    """Appends `%G`, `%g` or `%V`. In ISO 8601, a week belongs to the year that holds its Thursday."""
    year = date.year
    thursday = date.year_day - 1 - _days_since_monday(date) + 3
    if thursday < 0:
        year -= 1
        thursday += days_in_year(year)
    elif thursday >= days_in_year(year):
        thursday -= days_in_year(year)
        year += 1
    if _is(letter, "G"):
        add_integer(vm, year)
    else:
        add_two_digits(vm, year % 100 if _is(letter, "g") else thursday // 7 + 1)


@inline
def _add_calendar_part(vm: State, date: Date, letter: int) -> bool:
    """Appends a conversion that tells the day. Returns false if the letter is not one of those."""
    if _is(letter, "Y") and 1000 <= date.year <= 9999:
        add_two_digits(vm, date.year // 100)
        add_two_digits(vm, date.year % 100)
    elif _is(letter, "Y"):
        add_integer(vm, date.year)
    elif _is(letter, "y"):
        add_two_digits(vm, date.year % 100)
    elif _is(letter, "C"):
        add_integer(vm, date.year // 100)
    elif _is(letter, "m"):
        add_two_digits(vm, date.month)
    elif _is(letter, "B") or _is(letter, "b") or _is(letter, "h"):
        add_listed_name(vm, _MONTHS, date.month - 1, not _is(letter, "B"))
    elif _is(letter, "d"):
        add_two_digits(vm, date.day)
    elif _is(letter, "e"):
        add_byte(vm, _SPACE if date.day < 10 else ZERO + date.day // 10)
        add_byte(vm, ZERO + date.day % 10)
    elif _is(letter, "j"):
        add_byte(vm, ZERO + date.year_day // 100)
        add_two_digits(vm, date.year_day % 100)
    else:
        return False
    return True


@inline
def _add_week_part(vm: State, date: Date, letter: int) -> bool:
    """Appends a conversion that tells the week or the weekday, if the letter is one."""
    if _is(letter, "A") or _is(letter, "a"):
        add_listed_name(vm, _DAYS, date.weekday - 1, _is(letter, "a"))
    elif _is(letter, "u"):
        add_byte(vm, ZERO + _days_since_monday(date) + 1)
    elif _is(letter, "w"):
        add_byte(vm, ZERO + date.weekday - 1)
    elif _is(letter, "U"):
        add_two_digits(vm, (date.year_day + 7 - date.weekday) // 7)
    elif _is(letter, "W"):
        add_two_digits(vm, (date.year_day + 6 - _days_since_monday(date)) // 7)
    elif _is(letter, "G") or _is(letter, "g") or _is(letter, "V"):
        _add_iso_week_part(vm, date, letter)
    else:
        return False
    return True


@inline
def _add_clock_part(vm: State, date: Date, letter: int) -> bool:
    """Appends a conversion that tells the time of day or the zone, if the letter is one."""
    if _is(letter, "H"):
        add_two_digits(vm, date.hour)
    elif _is(letter, "I"):
        add_two_digits(vm, (date.hour + 11) % 12 + 1)
    elif _is(letter, "M"):
        add_two_digits(vm, date.minute)
    elif _is(letter, "S"):
        add_two_digits(vm, date.second)
    elif _is(letter, "p"):
        add_bytes(vm, literal_bytes("AM") if date.hour < 12 else literal_bytes("PM"), 2)
    elif _is(letter, "Z"):
        add_literal(vm, date.zone)
    elif _is(letter, "z"):
        add_byte(vm, MINUS if date.offset < 0 else PLUS)
        add_two_digits(vm, abs(date.offset) // 3600)
        add_two_digits(vm, abs(date.offset) // 60 % 60)
    else:
        return False
    return True


@inline
def _add_layout(vm: State, date: Date, layout: str) -> None:
    add_date(vm, date, literal_bytes(layout), literal_length(layout))


@inline
def _add_shorthand(vm: State, date: Date, letter: int) -> bool:
    """Appends a conversion that stands for several others, or for a character, if the letter is one."""
    if _is(letter, "c"):
        _add_layout(vm, date, "%a %b %e %H:%M:%S %Y")
    elif _is(letter, "D") or _is(letter, "x"):
        _add_layout(vm, date, "%m/%d/%y")
    elif _is(letter, "F"):
        _add_layout(vm, date, "%Y-%m-%d")
    elif _is(letter, "T") or _is(letter, "X"):
        _add_layout(vm, date, "%H:%M:%S")
    elif _is(letter, "R"):
        _add_layout(vm, date, "%H:%M")
    elif _is(letter, "r"):
        _add_layout(vm, date, "%I:%M:%S %p")
    elif _is(letter, "n"):
        add_literal(vm, "\n")
    elif _is(letter, "t"):
        add_literal(vm, "\t")
    elif letter == _PERCENT:
        add_byte(vm, _PERCENT)
    else:
        return False
    return True


@inline
def _has_modifier(conversion: Bytes) -> bool:
    """Tells whether an `E` or an `O` comes before a letter that allows it. In the C locale it changes nothing."""
    if _is(conversion[0], "E"):
        return _is_one_of(conversion[1], "cCxXyY")
    return _is(conversion[0], "O") and _is_one_of(conversion[1], "deHImMSuUVwWy")


@kernel
def add_date(vm: State, date: Date, layout: Bytes, length: int) -> int:
    """Appends a date in a layout that a zero follows. Returns `length`, or the offset of an invalid conversion."""
    pay(vm, length >> FAST_SCAN_SHIFT)
    at = 0
    while at < length and not exceeds_memory_limit(vm):
        if layout[at] != _PERCENT:
            add_byte(vm, layout[at])
            at += 1
            continue
        pay(vm, CONVERSION_FUEL)
        end = at + (3 if _has_modifier(layout + (at + 1)) else 2)
        letter = layout[end - 1]
        if not (
            _add_calendar_part(vm, date, letter)
            or _add_clock_part(vm, date, letter)
            or _add_week_part(vm, date, letter)
            or _add_shorthand(vm, date, letter)
        ):
            return at
        at = end
    return length
