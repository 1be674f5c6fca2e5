"""Teaches Numba that a struct class is a pointer type, with fields, arithmetic and comparisons."""

import functools
import itertools
import operator
import struct
import typing
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import typeconv
from numba.core.typing import templates

from emberkit.structs import ArenaHeader, Bytes, Embedded, Field, Numbers, Reference, Struct
from emberkit.toolkit.guards import guard

I64 = ir.IntType(64)
POINTER = ir.IntType(8).as_pointer()


class Text(Bytes):
    """What a string literal becomes: the address of a C string."""

    OUTSIDE = True


class PointerType(types.Type):  # type: ignore[misc]
    """Numba's type for a pointer to a struct. It converts to a pointer to any base class."""

    def __init__(self, layout: type[Struct]) -> None:
        super().__init__(f"{layout.__name__}*")
        self.layout = layout

    def can_convert_from(self, context: Any, other: Any) -> Any:
        if isinstance(other, types.StringLiteral):
            fits = issubclass(Text, self.layout)
        else:
            fits = isinstance(other, PointerType) and issubclass(other.layout, self.layout)
        return typeconv.Conversion.safe if fits else None


class ClassType(types.Dummy):  # type: ignore[misc]
    """A struct class named in a kernel, as in `cast(Table, pointer)` or `Table.SIZE`."""

    def __init__(self, layout: type[Struct]) -> None:
        super().__init__(f"class {layout.__name__}")
        self.layout = layout


_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def numba_type(annotation: Any) -> Any:
    """Returns the type that an annotation of a kernel stands for."""
    return _SCALARS.get(annotation) or PointerType(Text if annotation is str else annotation)


def _field_type(field: Field) -> Any:
    if isinstance(field, Reference | Embedded):
        return PointerType(field.target)
    return numba_type({"float": float, "bool": bool, "str": str}.get(field.kind, int))


extending.register_model(PointerType)(extending.models.OpaqueModel)
extending.register_model(ClassType)(extending.models.OpaqueModel)
_typeof_class = extending.typeof_impl.dispatch(type)
extending.typeof_impl.register(type)(
    lambda value, context: ClassType(value) if issubclass(value, Struct) else _typeof_class(value, context)
)
extending.lower_cast(PointerType, PointerType)(lambda context, builder, source, target, value: value)
extending.lower_cast(types.StringLiteral, PointerType)(
    lambda context, builder, source, target, value: context.insert_const_string(builder.module, source.literal_value)
)


def arena_of(parameters: Sequence[Any]) -> type[ArenaHeader] | None:
    """Returns the header that a kernel with these parameter types takes first, if it takes one."""
    layout: type[Struct] = getattr(parameters[0], "layout", Struct) if parameters else Struct
    return layout if issubclass(layout, ArenaHeader) else None


def _header(context: Any, builder: Any) -> Any:
    """Returns the running kernel's first parameter, from which references are counted."""
    if not arena_of(context.fndesc.argtypes):
        raise TypeError(f"{context.fndesc.qualname} follows a reference, so it must take its arena's header first")
    return context.call_conv.get_arguments(builder.function)[0]


def distance(builder: Any, start: Any, end: Any) -> Any:
    """Emits the number of bytes from one pointer to another."""
    return builder.sub(builder.ptrtoint(end, I64), builder.ptrtoint(start, I64))


def _stored_type(form: str) -> Any:
    """Returns the LLVM type for a letter of the `struct` module: d is a float, ? a bool, and lower case is signed."""
    return ir.DoubleType() if form == "d" else ir.IntType(8 * struct.calcsize(form))


def _load(builder: Any, address: Any, form: str, read_only: bool = False) -> Any:
    """Loads a number, and widens it, so that kernels never meet Numba's rules for mixed integer types."""
    number = builder.load(builder.bitcast(address, _stored_type(form).as_pointer()), align=1)
    if read_only:
        number.set_metadata("invariant.load", builder.module.add_metadata([]))
    if form == "?":
        return builder.trunc(number, ir.IntType(1))
    return number if form in "qd" else (builder.sext if form.islower() else builder.zext)(number, I64)


def _store(builder: Any, address: Any, form: str, number: Any) -> None:
    stored = _stored_type(form)
    if form != "d":
        number = (builder.zext if form == "?" else builder.trunc)(number, stored)
    builder.store(number, builder.bitcast(address, stored.as_pointer()), align=1)


def _is_offset(holder: type[Struct], field: Field) -> bool:
    return isinstance(field, Reference) and not (holder.OUTSIDE or field.target.OUTSIDE)


@extending.infer_getattr
class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = PointerType

    def generic_resolve(self, pointer: PointerType, name: str) -> Any:
        return _field_type(pointer.layout.FIELDS[name]) if name in pointer.layout.FIELDS else None


@extending.infer_getattr
class _ClassSize(templates.AttributeTemplate):  # type: ignore[misc]
    key = ClassType

    def resolve_SIZE(self, _: ClassType) -> Any:
        return types.int64


extending.lower_getattr(ClassType, "SIZE")(lambda context, builder, owner, value: I64(owner.layout.SIZE))


def _field_address(builder: Any, owner: PointerType, pointer: Any, field: Field) -> Any:
    address = builder.gep(pointer, [I64(field.offset)], inbounds=True)
    size = 0 if isinstance(field, Embedded) else struct.calcsize(field.format)
    guard(builder, owner.layout, pointer, address, I64(size))
    return address


@extending.lower_getattr_generic(PointerType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, owner: PointerType, pointer: Any, name: str) -> Any:
    field = owner.layout.FIELDS[name]
    address = _field_address(builder, owner, pointer, field)
    if isinstance(field, Embedded):
        return address
    if _is_offset(owner.layout, field):
        return builder.gep(_header(context, builder), [_load(builder, address, "q")], inbounds=True)
    if isinstance(_field_type(field), PointerType):
        return builder.load(builder.bitcast(address, POINTER.as_pointer()))
    return _load(builder, address, field.format, owner.layout.READ_ONLY)


@extending.lower_setattr_generic(PointerType)  # type: ignore[untyped-decorator]
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (owner, given), (pointer, value) = signature.args, arguments
    field = owner.layout.FIELDS[name]
    address = _field_address(builder, owner, pointer, field)
    value = context.cast(builder, value, given, _field_type(field))
    if _is_offset(owner.layout, field):
        _store(builder, address, "q", distance(builder, _header(context, builder), value))
    elif value.type == POINTER:
        builder.store(value, builder.bitcast(address, POINTER.as_pointer()))
    else:
        _store(builder, address, field.format, value)


def overload(function: Any, result: Callable[..., Any], *kinds: Any, variadic: bool = False) -> Callable[[Any], None]:
    """Defines `function` for arguments of these kinds, and for any number more if it is variadic.

    `result` computes its type from theirs, and the decorated function emits its code.
    """

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, given: Any, keywords: Any) -> Any:
            if (len(given) != len(kinds) and not variadic) or not all(map(isinstance, given, kinds)):
                return None
            wanted = [
                types.int64 if isinstance(each, types.Integer) and kind is not types.IntegerLiteral else each
                for each, kind in itertools.zip_longest(given, kinds)
            ]
            return result(*given)(*wanted)

    templates.infer_global(function, types.Function(Template))
    rest = [types.VarArg(types.Any)] if variadic else []
    return extending.lower_builtin(function, *kinds, *rest)  # type: ignore[no-any-return]


def _step(context: Any, builder: Any, signature: Any, arguments: Any, sign: int = 1, is_access: bool = False) -> Any:
    """Emits `pointer + count`, counted in structs."""
    layout, (pointer, count) = signature.args[0].layout, arguments[:2]
    address = builder.gep(pointer, [builder.mul(count, I64(sign * layout.SIZE))], inbounds=True)
    if issubclass(layout, Numbers):
        # Once outside the arena it would pass for the host's, so it may not leave.
        guard(builder, layout, pointer, address, I64(layout.SIZE if is_access else 0))
    return address


def _compare(symbol: str, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.icmp_unsigned(symbol, *arguments)


def _truth(symbol: str, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.icmp_unsigned(symbol, arguments[0], _header(context, builder))


def _get_number(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _load(
        builder, _step(context, builder, signature, arguments, is_access=True), signature.args[0].layout.FORMAT
    )


def _set_number(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    layout: type[Numbers] = signature.args[0].layout
    _store(builder, _step(context, builder, signature, arguments, is_access=True), layout.FORMAT, arguments[2])
    return context.get_dummy_value()


def _cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.cast(builder, arguments[1], signature.args[1], PointerType(Struct))


for _operator, _sign in ((operator.add, 1), (operator.iadd, 1), (operator.sub, -1), (operator.isub, -1)):
    overload(_operator, lambda pointer, _: pointer, PointerType, types.Integer)(functools.partial(_step, sign=_sign))
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define = overload(getattr(operator, _name), lambda *_: types.boolean, PointerType, PointerType)
    _define(functools.partial(_compare, _symbol))
overload(bool, lambda _: types.boolean, PointerType)(functools.partial(_truth, "!="))
overload(operator.not_, lambda _: types.boolean, PointerType)(functools.partial(_truth, "=="))
overload(operator.getitem, lambda *_: types.int64, PointerType, types.Integer)(_get_number)
overload(operator.setitem, lambda *_: types.none, PointerType, types.Integer, types.Integer)(_set_number)
overload(typing.cast, lambda target, _: PointerType(target.layout), ClassType, PointerType)(_cast)
