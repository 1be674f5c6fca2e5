"""The decorators that make kernels: `@kernel`, `@inline` and `@intrinsic`.

Numba would optimise and compile each callee again inside every caller, and cannot link mutual recursion. So a
call here is typed from the callee's annotations and becomes a plain call of a symbol. Each function goes
through `njit` once, as far as LLVM IR, and `objects.py` links and optimises the lot.
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils, codegen, compiler
from numba.core.typing import templates

from emberkit.toolkit.pointers import POINTER, numba_type

F = TypeVar("F", bound=Callable[..., Any])

KERNELS: dict[str, "Kernel"] = {}
"""Every kernel defined so far, by symbol."""

_serial_numbers = itertools.count()


class Routine:
    """Something that kernels can call, with the signature of an annotated function."""

    def __init__(self, function: Callable[..., Any], emit: Callable[..., Any]) -> None:
        annotations = inspect.get_annotations(function, eval_str=True)
        self.signature = numba_type(annotations.pop("return"))(*map(numba_type, annotations.values()))
        self.function = function
        self.emit = emit
        self.__name__ = function.__name__
        rules = {"key": self, "cases": [self.signature], "unsafe_casting": False}
        self._numba_type_ = types.Function(type(function.__name__, (templates.ConcreteTemplate,), rules))
        extending.lower_builtin(self, types.VarArg(types.Any))(self._lower)

    def _lower(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = self.emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.none else result

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}>"


def _llvm_type(kind: Any) -> Any:
    scalars = {types.int64: ir.IntType(64), types.float64: ir.DoubleType(), types.boolean: ir.IntType(1)}
    return ir.VoidType() if kind == types.none else scalars.get(kind, POINTER)


def _declare(module: Any, symbol: str, signature: Any) -> Any:
    shape = ir.FunctionType(_llvm_type(signature.return_type), [_llvm_type(kind) for kind in signature.args])
    return cgutils.get_or_insert_function(module, shape, symbol)


class _Unlinked(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Keeps the IR that Numba lowers, and does nothing more with it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.modules: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(module)

    def finalize(self) -> None:
        self._finalized = True


class _FrontEnd(compiler.Compiler):  # type: ignore[misc]
    """Numba's pipeline, stopped once it has made LLVM IR."""

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _Unlinked(self.state.targetctx.codegen(), function.__name__)
        # A dispatcher wants a built-in function as the entry point, though nothing calls it.
        return super().compile_extra(function)._replace(entry_point=[].append)


def _two_integers(x: int, y: int) -> int:
    raise NotImplementedError


def _one_float(x: float) -> int:
    raise NotImplementedError


_BUILTINS = {
    "int": Routine(_one_float, lambda builder, x: builder.fptosi(x, ir.IntType(64))),
    "min": Routine(_two_integers, lambda builder, x, y: builder.select(builder.icmp_signed("<", x, y), x, y)),
    "max": Routine(_two_integers, lambda builder, x, y: builder.select(builder.icmp_signed(">", x, y), x, y)),
}
"""Numba would compile its own versions of these apart, where nothing links them."""


def _with_builtins(function: Callable[..., Any]) -> FunctionType:
    """Copies a function, with globals in which `_BUILTINS` hide Python's own."""
    return FunctionType(function.__code__, function.__globals__ | _BUILTINS, None, None, function.__closure__)


class Kernel(Routine):
    """A routine whose body is Python, which Numba compiles."""

    def __init__(self, function: Callable[..., Any], symbol: str, inlined: bool) -> None:
        super().__init__(function, self.call)
        if symbol in KERNELS:
            raise ValueError(f"two kernels are named {symbol}")
        self.symbol = symbol
        self.inlined = inlined
        self.body_symbol = ""
        """The name of the function that Numba made and `symbol` wraps, once `modules` has been read."""
        KERNELS[symbol] = self

    def call(self, builder: Any, *arguments: Any) -> Any:
        """Emits a call of this kernel."""
        return builder.call(_declare(builder.module, self.symbol, self.signature), arguments)

    @functools.cached_property
    def modules(self) -> list[Any]:
        """The IR of the function, with `symbol` defined in C's calling convention."""
        dispatcher = njit(
            _nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, no_rewrites=True,
            pipeline_class=_FrontEnd,
        )(_with_builtins(self.function))  # fmt: skip
        dispatcher.compile(self.signature)
        (result,) = dispatcher.overloads.values()
        module = result.library.modules[-1]
        body = module.get_global(result.fndesc.mangled_name)
        self.body_symbol = body.name
        body.attributes.add("alwaysinline")
        entry = _declare(module, self.symbol, self.signature)
        entry.attributes.add("alwaysinline" if self.inlined else "noinline")
        entry.attributes.add("nounwind")
        builder = ir.IRBuilder(entry.append_basic_block())
        returns, takes = self.signature.return_type, self.signature.args
        _, value = result.target_context.call_conv.call_function(builder, body, returns, takes, entry.args)
        builder.ret_void() if returns == types.none else builder.ret(value)
        return cast(list[Any], result.library.modules)


def kernel(function: F) -> F:
    """Defines a function that exists once, and that other object files and the host can call."""
    return cast(F, Kernel(function, f"ember_{function.__name__}", inlined=False))


def inline(function: F) -> F:
    """Defines a function that is copied into each of its callers."""
    return cast(F, Kernel(function, f"inline_{function.__name__}_{next(_serial_numbers)}", inlined=True))


def intrinsic(emit: Callable[..., Any]) -> Callable[[F], F]:
    """Defines a function whose code `emit(builder, *arguments)` writes as LLVM IR."""

    def define(function: F) -> F:
        return cast(F, Routine(function, emit))

    return define


def external(symbol: str) -> Callable[[F], F]:
    """Declares a function of the C library, or one of LLVM's own."""

    def declare(function: F) -> F:
        def call(builder: Any, *arguments: Any) -> Any:
            return builder.call(_declare(builder.module, symbol, routine.signature), arguments)

        routine = Routine(function, call)
        return cast(F, routine)

    return declare
