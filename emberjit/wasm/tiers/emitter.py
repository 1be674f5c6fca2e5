"""Writes one LLVM module from the IR of some functions.

Within it, calls pass typed values in registers, and LLVM may inline them. From outside, each function is entered
as the interpreter is. The module serves every instance, so it reaches all state through the function's record.
It may serve other processes too, so it holds no address: `signature.N` is a symbol that the loader fills in.

Each function is given `%given` fuel and `%allowed` more nested calls, and returns the fuel that is left.
"""

import collections
import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from emberc.ir.graph import Block, Constant, Graph, Op, Operand
from emberc.wasm.lowering import Lowered
from emberc.wasm.operations import ACCESSES, NUMERICS, REQUESTS
from emberc.wasm.types import PAGE, Types
from emberjit.abi.prices import WASM_BULK_SHIFT
from emberjit.abi.wasm import layout, numerics
from emberjit.abi.wasm.forms import request_word
from emberjit.abi.wasm.layout import Extent, WasmBody, WasmFiber, WasmFunction, WasmInstance
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberjit.wasm.conversion import from_word
from emberjit.wasm.tiers.complexity import is_too_complex
from emberkit.errors import Unsupported
from emberkit.llvm_writer import LINE_MARK, Writer, offset_of
from emberkit.structs import WORD, Struct

_MOST_IN_REGISTERS: Final = 16
_ENTRY_PARAMETERS: Final = "ptr %fiber, ptr %function, ptr %values, i64 %given, i64 %allowed"
# Regions of memory that LLVM may assume do not overlap.
_LINEAR: Final = ("linear",)
_SLOTS: Final = ("slots",)
_GLOBALS: Final = ("globals",)
_ELEMENTS: Final = ("elements",)
_FLOATS: Final = ("f32", "f64")


def _is_direct(function: Lowered) -> bool:
    """Tests whether a function can take and return typed values in registers."""
    has_tail_call = any(block.ops[-1].name.startswith("return_call") for block in function.blocks)
    return not has_tail_call and sum(map(len, function.code.signature)) <= _MOST_IN_REGISTERS


def _is_ordinary(constant: Constant, kind: str) -> bool:
    """Tests whether a float constant is one that no rule of LLVM's treats as special."""
    size = abs(from_word(kind, constant.value))
    return math.isfinite(size) and size not in (0, 1)


def _returned(results: Types) -> str:
    """Writes the type that a direct function returns: the fuel that is left, then its results."""
    return "{" + ", ".join(("i64", *map(LLVM_TYPES.__getitem__, results))) + "}"


def _typed(kinds: Types, values: Sequence[str]) -> str:
    """Writes values with their types, as the rest of an argument list."""
    return "".join(f", {LLVM_TYPES[kind]} {value}" for kind, value in zip(kinds, values, strict=True))


def emit_unit(functions: Mapping[int, Lowered], loop: Block | None = None, marks_lines: bool = False) -> str:
    """Writes the LLVM module. Its symbol `unit` enters the first function: at the start, or else at `loop`."""
    if any(map(is_too_complex, functions.values())):
        raise Unsupported("its jumps and loops carry too many values")
    unit = _UnitWriter(functions, marks_lines)
    for index in unit.direct:
        _FunctionEmitter(unit, index).emit_direct()
    _FunctionEmitter(unit, next(iter(functions))).emit_entry(loop)
    return unit.text()


class _UnitWriter(Writer):
    """Collects the text of a module, and knows which of its functions call each other directly."""

    def __init__(self, functions: Mapping[int, Lowered], marks_lines: bool) -> None:
        super().__init__()
        self.functions = functions
        self.marks_lines = marks_lines
        self.direct = [index for index, function in functions.items() if _is_direct(function)]

    def pointer(self, holder: str, record: type[Struct], field: str) -> str:
        """Loads a pointer field that never changes."""
        return self.put(f"load ptr, ptr {self.at(holder, offset_of(record, field))}, {self.access(None)}")

    def listed(self, instance: str, field: str, index: int) -> str:
        """Loads the address of one of an instance's functions, tables or globals."""
        place = self.at(self.pointer(instance, WasmInstance, field), WORD * index)
        return self.put(f"load ptr, ptr {place}, {self.access(None)}")


class _FunctionEmitter:
    """Writes one LLVM function. Each register is a stack variable for each type, which LLVM turns into SSA."""

    def __init__(self, unit: _UnitWriter, index: int) -> None:
        self._unit = unit
        self._index = index
        self._function = unit.functions[index]
        self._variables: dict[str, str] = {"%fuel": "i64"}
        self._known: dict[str, str] = {}
        """What each variable holds, as far as this block has seen."""
        self._traps = collections.defaultdict[int, str](unit.new_label)
        """The label of the block that raises each trap."""
        self._most_passed = 1
        self._is_direct = False

    # Entries

    def emit_direct(self) -> None:
        """Writes the form that others in the unit call, with typed arguments."""
        parameters, results = self._function.code.signature
        self._is_direct = True
        names = [f"%p{index}" for index in range(len(parameters))]
        self._set_first(parameters, names)
        if self._index != next(iter(self._unit.functions)):
            self._pay_for_code()
        self._begin_call()
        common = "ptr %fiber, ptr %instance, i64 %given, i64 %allowed"
        self._finish(f"internal fastcc {_returned(results)} @direct{self._index}({common}{_typed(parameters, names)})")

    def emit_entry(self, loop: Block | None) -> None:
        """Writes the form that is called from outside, with arguments or a loop's state in slots."""
        unit = self._unit
        parameters, results = self._function.code.signature
        unit.do(f"%instance = getelementptr i8, ptr {unit.pointer('%function', WasmFunction, 'instance')}, i64 0")
        self._fuel = "%given"
        if loop is not None:
            kinds = (*self._function.code.locals, *self._function.loops[loop])
            self._set_first(kinds, self._read_slots("%slots", kinds))
            self._body(loop)
        elif self._index in unit.direct:
            self._return(results, self._call_direct(self._index, self._read_slots("%values", parameters), "%allowed"))
        else:
            self._set_first(parameters, self._read_slots("%values", parameters))
            self._begin_call()
        self._finish(f"i64 @unit({_ENTRY_PARAMETERS}{', ptr %slots' if loop else ''})")

    def _begin_call(self) -> None:
        """Clears the locals, pays for the call and checks the depth, and then writes the body."""
        unit = self._unit
        code = self._function.code
        for index in range(len(code.signature.parameters), len(code.locals)):
            self._set(index, code.locals[index], self._hidden(code.locals[index], "zeroinitializer"))
        self._fuel = unit.integer("sub", "%given", code.price)
        self._trap_if(unit.compare("sle", "%allowed", 0), layout.TOO_DEEP)
        if any("call" in op.name for block in self._function.blocks for op in block.ops):
            here = unit.put(f"ptrtoint ptr {unit.put('call ptr @llvm.addressofreturnaddress.p0()')} to i64")
            self._trap_if(
                unit.compare("ult", here, unit.get("%fiber", WasmFiber, "stack_limit", True)), layout.TOO_DEEP
            )
        self._refuel()
        self._body(self._function.blocks[0])

    def _body(self, first: Block) -> None:
        """Writes the blocks that can be reached from `first`."""
        unit = self._unit
        unit.do("%depth = sub i64 %allowed, 1")
        blocks = Graph(first, ()).blocks()
        self._labels = {block: unit.new_label() for block in blocks}
        unit.go(self._labels[first])
        for block in blocks:
            self._begin(self._labels[block])
            for op in block.ops:
                if unit.marks_lines:
                    unit.lines.append(f"{LINE_MARK}{op.origin.offset}")
                self._emit_and_set(op)

    def _emit_and_set(self, op: Op) -> None:
        """Writes one operation, from reading its operands to setting its results."""
        takes, gives = op.origin.signature
        kinds = takes or ("i32",) * len(op.operands)
        operands = [self._get(*each) for each in zip(op.operands, kinds, strict=True)]
        divisor = op.operands[1] if op.name in ("f32.div", "f64.div") else None
        if isinstance(divisor, Constant) and _is_ordinary(divisor, kinds[1]):
            # LLVM may see this one, and so multiply by its reciprocal where that is exact.
            operands[1] = numerics.from_word(self._unit.put, kinds[1], str(divisor.value))
        is_negation = op.name in ("f32.neg", "f64.neg")
        if is_negation:
            operands[0] = self._hidden(kinds[0], operands[0])
        # A constant can also become a float by way of an integer or a global. `_place` deals with memory.
        hides = is_negation or (op.name not in ACCESSES and set(takes).isdisjoint(_FLOATS))
        for register, kind, value in zip(op.results, gives, self._emit(op, operands), strict=True):
            self._set(register, kind, self._hidden(kind, value) if hides else value)

    def _finish(self, heading: str) -> None:
        """Adds the blocks for traps and the stack variables, and closes the function."""
        unit = self._unit
        for trap, label in self._traps.items():
            self._begin(label)
            arguments = "ptr %fiber", f"i64 {trap}", f"ptr {self._record()}", f"i64 {self._fuel}"
            unit.call("ember_wasm_stop", "void", *arguments, attributes="noreturn cold")
            unit.do("unreachable")
        variables = [f"  {name} = alloca {kind}" for name, kind in self._variables.items()]
        unit.lines[:0] = [*variables, f"  %passed = alloca [{self._most_passed} x i64]"]
        unit.end_function(f"define {heading} nounwind")

    # Variables

    def _begin(self, label: str) -> None:
        self._unit.begin(label)
        self._known.clear()

    def _load(self, name: str, kind: str) -> str:
        self._variables[name] = kind
        if name not in self._known:
            self._known[name] = self._unit.put(f"load {kind}, ptr {name}")
        return self._known[name]

    def _store(self, name: str, kind: str, value: str) -> None:
        self._variables[name] = kind
        self._known[name] = value
        self._unit.do(f"store {kind} {value}, ptr {name}")

    def _get(self, operand: Operand, kind: str) -> str:
        if not isinstance(operand, Constant):
            return self._load(f"%r{operand}.{LLVM_TYPES[kind]}", LLVM_TYPES[kind])
        word = str(operand.value)
        return word if kind == "i32" else self._hidden(kind, numerics.from_word(self._unit.put, kind, word))

    def _hidden(self, kind: str, value: str) -> str:
        """Keeps a float's value from LLVM, which would drop a product with 1, say, and leave a NaN signalling."""
        return self._unit.fenced(value, LLVM_TYPES[kind]) if kind in _FLOATS else value

    def _set(self, register: int, kind: str, value: str) -> None:
        self._store(f"%r{register}.{LLVM_TYPES[kind]}", LLVM_TYPES[kind], value)

    @property
    def _fuel(self) -> str:
        return self._load("%fuel", "i64")

    @_fuel.setter
    def _fuel(self, amount: str) -> None:
        self._store("%fuel", "i64", amount)

    def _set_first(self, kinds: Types, values: Sequence[str]) -> None:
        """Sets the registers from 0 up."""
        for register, kind in enumerate(kinds):
            self._set(register, kind, values[register])

    def _read_slots(self, slots: str, kinds: Types) -> list[str]:
        unit = self._unit
        return [
            numerics.from_word(unit.put, kind, unit.load(unit.at(slots, WORD * index), "q", _SLOTS))
            for index, kind in enumerate(kinds)
        ]

    def _write_slots(self, slots: str, kinds: Types, values: Sequence[str]) -> None:
        unit = self._unit
        for index, (kind, value) in enumerate(zip(kinds, values, strict=False)):
            unit.store(unit.at(slots, WORD * index), "q", numerics.to_word(unit.put, kind, value), _SLOTS)

    # Limits

    def _record(self) -> str:
        """Loads the address of this function's own `WasmFunction`."""
        return self._unit.listed("%instance", "functions", self._index)

    def _trap_if(self, condition: str, trap: int) -> None:
        self._unit.branch(condition, self._traps[trap], onward := self._unit.new_label())
        self._unit.begin(onward)

    def _pay(self, fuel: int | str) -> None:
        if fuel:
            self._fuel = self._unit.integer("sub", self._fuel, fuel)

    @contextlib.contextmanager
    def _only_if(self, condition: str, weights: tuple[int, int] | None = None) -> Iterator[None]:
        """Puts the instructions of a `with` block, which may set the fuel, under a condition."""
        unit = self._unit
        unit.branch(condition, taken := unit.new_label(), onward := unit.new_label(), weights)
        unit.begin(taken)
        yield
        unit.go(onward)
        unit.begin(onward)
        del self._known["%fuel"]

    def _pay_for_code(self) -> None:
        """Has the host count this function against the instance's memory, since a direct call skips its entry."""
        unit = self._unit
        self._fuel = "%given"
        record = self._record()
        with self._only_if(unit.compare("eq", unit.get(record, WasmFunction, "is_paid_for"), 0), (1, 2000)):
            arguments = "ptr %fiber", f"ptr {record}", "i64 %given"
            unit.call("ember_wasm_pay_for_code", "void", *arguments, attributes="cold")

    def _refuel(self) -> None:
        """Returns to the host for a new slice, if the fuel has run out."""
        with self._only_if(self._unit.compare("slt", self._fuel, 0), (1, 2000)):
            arguments = "ptr %fiber", f"ptr {self._record()}", f"i64 {self._fuel}", f"i64 {layout.IN_NATIVE_CODE}"
            self._fuel = self._unit.call("ember_wasm_refuel", "i64", *arguments, attributes="cold")

    # Operations

    def _emit(self, op: Op, operands: list[str]) -> Sequence[str]:
        """Writes an operation on LLVM values, and returns its results."""
        unit = self._unit
        name = op.name
        if name == "copy":
            return operands
        if numeric := NUMERICS.get(name):
            for condition, trap in numerics.trap_conditions(unit.put, numeric, operands):
                self._trap_if(condition, trap)
            return [numerics.compute(unit.put, numeric, operands)]
        if name == "select":
            kind = LLVM_TYPES[op.origin.signature.results[0]]
            return [unit.select(unit.compare("ne", operands[2], 0, "i32"), operands[0], operands[1], kind)]
        if name in ACCESSES:
            return self._access(op, operands)
        if "call" in name or name in REQUESTS:
            return self._call(op, operands)
        if "." in name:
            return self._access_state(op, operands)
        self._control(op, operands)
        return ()

    def _wide(self, number: str) -> str:
        """Extends an i32 to 64 bits without a sign, so that sums of addresses cannot wrap."""
        return numerics.to_word(self._unit.put, "i32", number)

    def _memory(self) -> str:
        return self._unit.pointer("%instance", WasmInstance, "linear")

    def _place(self, start: str, end: str, is_float: bool = False) -> str:
        """Returns a pointer to `start` in linear memory, after a trap if `end` lies outside it."""
        unit = self._unit
        memory = self._memory()
        self._trap_if(unit.compare("ugt", end, unit.get(memory, Extent, "size")), layout.OUTSIDE_MEMORY)
        base = unit.pointer(memory, Extent, "base")
        if is_float:
            # The base is aligned, so the mask changes nothing. But LLVM cannot tell, and so never forwards a stored
            # integer to a float's load. A fence after the load would do that too, at an instruction for each.
            masked = unit.integer("and", unit.put(f"ptrtoint ptr {base} to i64"), -WORD)
            base = unit.put(f"inttoptr i64 {masked} to ptr")
        return unit.at(base, start)

    def _access(self, op: Op, operands: list[str]) -> Sequence[str]:
        """Writes a load or a store."""
        unit = self._unit
        access = ACCESSES[op.name]
        address = self._wide(operands[0])
        end = unit.integer("add", address, op.detail + access.size)
        place = unit.at(self._place(address, end, access.kind in _FLOATS), op.detail)
        own = LLVM_TYPES[access.kind]
        is_narrow = 8 * access.size < int(access.kind[1:])
        stored = f"i{8 * access.size}" if is_narrow else own
        where = f"ptr {place}, align 1, {unit.access(_LINEAR)}"
        if access.is_store:
            value = unit.put(f"trunc {own} {operands[1]} to {stored}") if is_narrow else operands[1]
            unit.do(f"store {stored} {value}, {where}")
            return ()
        value = unit.put(f"load {stored}, {where}")
        return [unit.put(f"{'s' if access.is_signed else 'z'}ext {stored} {value} to {own}") if is_narrow else value]

    def _element(self, table: int, index: str, trap: int) -> str:
        """Returns a pointer to a table's element, after a trap if there is none."""
        unit = self._unit
        index = self._wide(index)
        extent = unit.listed("%instance", "tables", table)
        self._trap_if(unit.compare("uge", index, unit.get(extent, Extent, "size")), trap)
        return unit.at(unit.pointer(extent, Extent, "base"), unit.integer("mul", index, WORD))

    def _access_state(self, op: Op, operands: list[str]) -> Sequence[str]:
        """Writes an operation on the instance's globals, tables, functions or memory as a whole."""
        unit = self._unit
        takes, gives = op.origin.signature
        word = None
        listed = functools.partial(unit.listed, "%instance", index=op.detail)
        match op.name:
            case "global.get":
                word = unit.load(listed("globals"), "q", (*_GLOBALS, gives[0]))
            case "global.set":
                value = numerics.to_word(unit.put, takes[0], operands[0])
                unit.store(listed("globals"), "q", value, (*_GLOBALS, takes[0]))
            case "ref.func":
                word = unit.put(f"ptrtoint ptr {listed('functions')} to i64")
            case "table.get":
                word = unit.load(self._element(op.detail, operands[0], layout.OUTSIDE_TABLE), "q", _ELEMENTS)
            case "table.set":
                unit.store(self._element(op.detail, operands[0], layout.OUTSIDE_TABLE), "q", operands[1], _ELEMENTS)
            case "table.size":
                word = unit.get(listed("tables"), Extent, "size")
            case "memory.size":
                word = unit.integer("udiv", unit.get(self._memory(), Extent, "size"), PAGE)
            case _:
                self._bulk(op.name, *operands)
        return () if word is None else [numerics.from_word(unit.put, gives[0], word)]

    def _bulk(self, name: str, target: str, source: str, count: str) -> None:
        """Writes `memory.copy`, or `memory.fill`, whose `source` is the byte."""
        unit = self._unit
        count = self._wide(count)
        starts = map(self._wide, (target, source) if name == "memory.copy" else (target,))
        places = [self._place(start, unit.integer("add", start, count)) for start in starts]
        self._pay(unit.integer("lshr", count, WASM_BULK_SHIFT))
        self._refuel()
        if name == "memory.copy":
            what = f"memmove.p0.p0.i64(ptr {places[0]}, ptr {places[1]}"
        else:
            what = f"memset.p0.i64(ptr {places[0]}, i8 {unit.put(f'trunc i32 {source} to i8')}"
        unit.do(f"call void @llvm.{what}, i64 {count}, i1 false), {unit.access(_LINEAR)}")

    # Control

    def _go(self, op: Op) -> None:
        """Takes a jump and pays for it. Only a jump back can use the fuel up."""
        self._pay(op.detail)
        if op.detail > 0:
            self._refuel()
        self._unit.go(self._labels[op.targets[0]])

    def _control(self, op: Op, operands: list[str]) -> None:
        unit = self._unit
        match op.name:
            case "jump":
                self._go(op)
            case "unreachable":
                unit.go(self._traps[layout.UNREACHABLE])
            case "return":
                self._pay(op.detail)
                self._return(op.origin.signature.parameters, operands)
            case "br_table":
                *cases, default = (self._labels[target] for target in op.targets)
                choices = " ".join(f"i32 {index}, label %{label}" for index, label in enumerate(cases))
                unit.do(f"switch i32 {operands[0]}, label %{default} [{choices}]")
            case _:
                holds = unit.compare("ne" if op.name == "br_if" else "eq", operands[0], 0, "i32")
                unit.branch(holds, taken := unit.new_label(), self._labels[op.targets[1]])
                unit.begin(taken)
                self._go(op)

    def _return(self, kinds: Types, values: Sequence[str]) -> None:
        unit = self._unit
        if not self._is_direct:
            self._write_slots("%values", kinds, values)
            unit.do(f"ret i64 {self._fuel}")
            return
        whole = "poison"
        shape = _returned(kinds)
        for index, (kind, value) in enumerate(zip(("i64", *kinds), (self._fuel, *values), strict=True)):
            whole = unit.put(f"insertvalue {shape} {whole}, {LLVM_TYPES[kind]} {value}, {index}")
        unit.do(f"ret {shape} {whole}")

    # Calls

    def _call_direct(self, callee: int, arguments: Sequence[str], depth: str) -> list[str]:
        unit = self._unit
        parameters, results = self._unit.functions[callee].code.signature
        shape = _returned(results)
        common = f"ptr %fiber, ptr %instance, i64 {self._fuel}, i64 {depth}"
        whole = unit.put(f"notail call fastcc {shape} @direct{callee}({common}{_typed(parameters, arguments)})")
        self._fuel, *values = (unit.put(f"extractvalue {shape} {whole}, {at}") for at in range(len(results) + 1))
        return values

    def _chosen_callee(self, signature: int, table: int, choice: str) -> str:
        """Loads the target of an indirect call, and traps unless it has the signature."""
        unit = self._unit
        address = unit.load(self._element(table, choice, layout.NO_SUCH_ELEMENT), "q", _ELEMENTS)
        self._trap_if(unit.compare("eq", address, 0), layout.NULL_ELEMENT)
        callee = unit.put(f"inttoptr i64 {address} to ptr")
        found = unit.get(callee, WasmFunction, "signature", is_fixed=True)
        self._trap_if(unit.compare("ne", found, unit.symbol_word(f"signature.{signature}")), layout.WRONG_SIGNATURE)
        return callee

    def _call(self, op: Op, operands: list[str]) -> Sequence[str]:
        """Writes a call, a tail call or a request to the host, and returns its results."""
        unit = self._unit
        takes, gives = op.origin.signature
        is_tail = op.name.startswith("return")
        named, refund = op.detail if is_tail else (op.detail, 0)
        if op.name == "call" and named in unit.direct:
            return self._call_direct(named, operands, "%depth")
        if op.name in REQUESTS:
            callee = self._record()
        elif op.name.endswith("indirect"):
            callee = self._chosen_callee(named[0], named[1], operands.pop())
        else:
            callee = unit.listed("%instance", "functions", named)
        if is_tail:
            self._write_slots(unit.at("%fiber", offset_of(WasmFiber, "values")), takes, operands)
            unit.set("%fiber", WasmFiber, tail_callee=unit.put(f"ptrtoint ptr {callee} to i64"))
            self._pay(refund)
            self._return((), ())
            return ()
        self._most_passed = max(self._most_passed, len(takes), len(gives))
        self._write_slots("%passed", takes, operands)
        common = "ptr %fiber", f"ptr {callee}", "ptr %passed", f"i64 {self._fuel}"
        if op.name in REQUESTS:
            word = request_word(op.name, *(named if isinstance(named, tuple) else (named or 0,)))
            self._fuel = unit.call("ember_wasm_request", "i64", *common, f"i64 {word}")
        else:
            self._enter(callee, common)
        return self._read_slots("%passed", gives)

    def _enter(self, callee: str, arguments: Sequence[str]) -> None:
        """Calls a function through its record, and then makes any tail call that it has left."""
        unit = self._unit
        body = unit.put(f"inttoptr i64 {unit.get(callee, WasmFunction, 'body')} to ptr")
        entry = unit.get(body, WasmBody, "entry")
        self._fuel = unit.put(
            f"call i64 {unit.put(f'inttoptr i64 {entry} to ptr')}({', '.join(arguments)}, i64 %depth)"
        )
        with self._only_if(unit.compare("ne", unit.get("%fiber", WasmFiber, "tail_callee"), 0)):
            arguments = "ptr %fiber", "ptr %passed", f"i64 {self._fuel}", "i64 %depth"
            self._fuel = unit.call("ember_wasm_make_tail_calls", "i64", *arguments, attributes="cold")
