"""Expressions for llvmlite's builder, which kernels use on scalars and the column kernel on vectors."""

import keyword
from typing import Any, Final, Self

from llvmlite import ir

from emberkit.expressions import Expression

FLOAT: Final = ir.DoubleType()
WORD: Final = ir.IntType(64)
BIT: Final = ir.IntType(1)


def call(builder: Any, symbol: str, returns: Any, *arguments: Any) -> Any:
    """Calls a function, and declares it if the module has not yet."""
    shape = ir.FunctionType(returns, [each.type for each in arguments])
    return builder.call(builder.module.globals.get(symbol) or ir.Function(builder.module, shape, symbol), arguments)


class Lanes(Expression):
    """An llvmlite value: a vector with `width` lanes, or a scalar, whose `width` is zero."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value
        self.width = getattr(value.type, "count", 0)
        self._element = value.type.element if self.width else value.type
        self.is_float = self._element == FLOAT

    def _wrap(self, value: Any) -> Self:
        return type(self)(self.builder, value)

    def like(self, other: Self | float) -> Self:
        if isinstance(other, Expression):
            return other
        number = float(other) if self.is_float else other
        return self._wrap(self.value.type([number] * self.width if self.width else number))

    def apply(self, instruction: str, other: Self | float) -> Self:
        emit = getattr(self.builder, f"{instruction}_" if keyword.iskeyword(instruction) else instruction)
        return self._wrap(emit(self.value, self.like(other).value))

    def convert(self, instruction: str, element: Any) -> Self:
        """Writes the cast that LLVM calls so, which turns each lane into an `element`."""
        target = ir.VectorType(element, self.width) if self.width else element
        return self._wrap(getattr(self.builder, instruction)(self.value, target))

    def intrinsic(self, name: str, *others: Self | float) -> Self:
        symbol = f"llvm.{name}.v{self.width}f64" if self.width else f"llvm.{name}.f64"
        values = [self.value, *(self.like(each).value for each in others)]
        return self._wrap(call(self.builder, symbol, self.value.type, *values))

    def compare(self, relation: str, other: Self | float) -> Self:
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._wrap(emit(relation, self.value, self.like(other).value))

    def is_below(self, limit: int) -> Self:
        return self._wrap(self.builder.icmp_unsigned("<", self.value, self.like(limit).value))

    def choose(self, chosen: Self, otherwise: Self | float) -> Self:
        return self._wrap(self.builder.select(self.value, chosen.value, chosen.like(otherwise).value))

    def times_plus(self, factor: Self | float, addend: Self | float) -> Self:
        """Computes `self * factor + addend` with one rounding."""
        return self.intrinsic("fma", factor, addend)

    @property
    def bits(self) -> Self:
        """The same bits as an integer. A condition becomes all ones or all zeros."""
        return self.convert("sext" if self._element == BIT else "bitcast", WORD)

    @property
    def floats(self) -> Self:
        """The same bits as a float."""
        return self if self.is_float else self.bits.convert("bitcast", FLOAT)

    def __neg__(self) -> Self:
        return self._wrap(self.builder.fneg(self.value)) if self.is_float else self.like(0) - self
