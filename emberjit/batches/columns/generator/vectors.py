"""LLVM's vectors with Python's operators, so that an operation reads like its formula."""

from typing import Any, Final, TypeAlias

from llvmlite import ir

FLOAT: Final = ir.DoubleType()
WORD: Final = ir.IntType(64)
BIT: Final = ir.IntType(1)

Operand: TypeAlias = "Vector | float"


def call(builder: Any, symbol: str, returns: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(returns, [each.type for each in arguments])
    return builder.call(builder.module.globals.get(symbol) or ir.Function(builder.module, shape, symbol), arguments)


def splat(builder: Any, scalar: Any, width: int) -> Any:
    empty, lane = ir.VectorType(scalar.type, width)(ir.Undefined), ir.IntType(32)
    first = builder.insert_element(empty, scalar, lane(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(lane, width)(None))


class Vector:
    """Floats, 64-bit integers or truths. A Python number beside one stands for that number in every lane."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.width = builder, value, value.type.count
        self.is_float = value.type.element == FLOAT

    def like(self, other: Operand) -> "Vector":
        if isinstance(other, Vector):
            return other
        return Vector(self.builder, self.value.type([float(other) if self.is_float else other] * self.width))

    def apply(self, instruction: str, other: Operand) -> "Vector":
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, self.like(other).value))

    def convert(self, instruction: str, element: Any) -> "Vector":
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, ir.VectorType(element, self.width)))

    def intrinsic(self, name: str, *others: Operand) -> "Vector":
        values = [self.like(each).value for each in (self, *others)]
        return Vector(self.builder, call(self.builder, f"llvm.{name}.v{self.width}f64", self.value.type, *values))

    def compare(self, relation: str, other: Operand) -> "Vector":
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return Vector(self.builder, emit(relation, self.value, self.like(other).value))

    def choose(self, chosen: "Vector", otherwise: Operand) -> "Vector":
        return Vector(self.builder, self.builder.select(self.value, chosen.value, chosen.like(otherwise).value))

    def times_plus(self, factor: Operand, addend: Operand) -> "Vector":
        """With one rounding."""
        return self.intrinsic("fma", factor, addend)

    @property
    def bits(self) -> "Vector":
        return self.convert("sext" if self.value.type.element == BIT else "bitcast", WORD)

    @property
    def floats(self) -> "Vector":
        return self if self.is_float else self.bits.convert("bitcast", FLOAT)

    def __add__(self, other: Operand) -> "Vector":
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> "Vector":
        return self.apply("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Vector":
        return self.apply("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> "Vector":
        return self.apply("fdiv", other)

    def __and__(self, other: Operand) -> "Vector":
        return self.apply("and_", other)

    def __or__(self, other: Operand) -> "Vector":
        return self.apply("or_", other)

    def __xor__(self, other: Operand) -> "Vector":
        return self.apply("xor", other)

    def __lshift__(self, other: Operand) -> "Vector":
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> "Vector":
        return self.apply("ashr", other)

    def __lt__(self, other: Operand) -> "Vector":
        return self.compare("<", other)

    def __le__(self, other: Operand) -> "Vector":
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> "Vector":
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> "Vector":
        return self.compare(">=", other)

    def equals(self, other: Operand) -> "Vector":
        return self.compare("==", other)

    def __neg__(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.is_float else (self < 0).choose(-self, self)
