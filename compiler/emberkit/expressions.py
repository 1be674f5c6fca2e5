"""LLVM values with Python's operators, so that code which writes instructions reads like the formula it computes."""

from abc import ABC, abstractmethod
from typing import Self


class Expression(ABC):
    """A float, a 64-bit integer or a condition, or a vector of them. Each operator writes an instruction.

    A Python number beside one stands for a constant of the same type. Integers are signed, and wrap around.
    """

    is_float: bool

    @abstractmethod
    def like(self, other: Self | float) -> Self:
        """Returns `other`, as a constant of this one's type if it is a Python number."""

    @abstractmethod
    def apply(self, instruction: str, other: Self | float) -> Self:
        """Writes the binary instruction that LLVM calls so."""

    @abstractmethod
    def intrinsic(self, name: str, *others: Self | float) -> Self:
        """Calls `llvm.<name>` on floats."""

    @abstractmethod
    def compare(self, relation: str, other: Self | float) -> Self:
        """Compares by a relation such as "<=", which is false for NaN."""

    @abstractmethod
    def is_below(self, limit: int) -> Self:
        """Tests that an integer is from 0 up to `limit`, with one unsigned comparison."""

    @abstractmethod
    def choose(self, chosen: Self, otherwise: Self | float) -> Self:
        """Selects `chosen` where this condition holds. The value that is not selected may be poison."""

    @property
    @abstractmethod
    def bits(self) -> Self:
        """The same bits as an integer."""

    @abstractmethod
    def __neg__(self) -> Self: ...

    def __add__(self, other: Self | float) -> Self:
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Self | float) -> Self:
        return self.apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Self | float) -> Self:
        return self.apply("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Self | float) -> Self:
        return self.apply("fdiv", other)

    def __and__(self, other: Self | float) -> Self:
        return self.apply("and", other)

    def __or__(self, other: Self | float) -> Self:
        return self.apply("or", other)

    def __xor__(self, other: Self | float) -> Self:
        return self.apply("xor", other)

    def __lshift__(self, other: Self | float) -> Self:
        return self.apply("shl", other)

    def __rshift__(self, other: Self | float) -> Self:
        return self.apply("ashr", other)

    def __lt__(self, other: Self | float) -> Self:
        return self.compare("<", other)

    def __le__(self, other: Self | float) -> Self:
        return self.compare("<=", other)

    def __gt__(self, other: Self | float) -> Self:
        return self.compare(">", other)

    def __ge__(self, other: Self | float) -> Self:
        return self.compare(">=", other)

    def equals(self, other: Self | float) -> Self:
        return self.compare("==", other)

    def __invert__(self) -> Self:
        return self ^ -1

    def __abs__(self) -> Self:
        return self.intrinsic("fabs") if self.is_float else (self < 0).choose(-self, self)
