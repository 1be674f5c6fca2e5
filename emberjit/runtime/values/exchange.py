"""Python's part in moving values across the bridge: what the driver asks of it, and what the bridge asks in turn."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any, Final, NoReturn

from emberjit.abi import codes
from emberjit.abi.bridge import CALL_METHOD, COPIED, LIVE, OPAQUE, READ_ATTRIBUTE, WRITE_ATTRIBUTE
from emberjit.abi.layout import Value
from emberjit.errors import ConversionError, HostError
from emberjit.limits import LimitReached
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.adapting import Adapter, refuse_handle
from emberjit.runtime.values.callees import called_name
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.live import Handle, Table, bad_name
from emberjit.runtime.values.moments import unpack_moment
from emberjit.runtime.values.trails import Namer, Trail, argument_name, result_name, trail_to
from emberkit.properties import cached_property

_VERBS: Final = {READ_ATTRIBUTE: "read", WRITE_ATTRIBUTE: "write", CALL_METHOD: "call"}


class Exchange:
    """Converts values to and from one VM's stack."""

    def __init__(self, memory: Memory, check_limits: Callable[[], object]) -> None:
        self.memory = memory
        self._port = memory.port
        self._check_limits = check_limits
        self._port.exchange = id(self)

    # For the driver, which holds the VM

    def push(self, values: Sequence[Any], namer: Namer = result_name) -> None:
        """Converts values, and pushes them. It may collect."""
        self._port.push(tuple(values), namer)

    def set_globals(self, values: dict[str, Any]) -> None:
        """Sets globals, at no cost in fuel. Containers that the values share stay shared."""
        self._port.set_globals_while_held(values)

    def read(self, first: int, count: int, namer: Namer, *, is_paid: bool, mode: int = COPIED) -> tuple[Any, ...]:
        """Converts `count` values, from the offset `first` in the array."""
        values = self._port.read(first, count, mode, is_paid, namer)
        try:
            while values is None:
                if is_paid:
                    self._check_limits()
                values = self._port.read_more()
        finally:
            self._port.stop_reading()
        return values

    def read_arguments(self) -> tuple[Any, ...]:
        """Converts the arguments of the host call again, at no cost in fuel."""
        first = self._port.first_argument()
        count = (self.memory.raw.top - first) // Value.SIZE
        return self.read(first, count, argument_name, is_paid=False, mode=self._port.mode)

    def hold(self, value: Value) -> Handle:
        """Returns a handle that keeps any value alive, and can be pushed."""
        handle: Handle = self.read(value.offset, 1, None, is_paid=False, mode=OPAQUE)[0]
        return handle

    def _with_pushed(self, values: tuple[Any, ...], look: Callable[[int], Any]) -> Any:
        """Pushes values, hands the offset of the first to `look`, and pops them again, at no cost in fuel."""
        memory = self.memory
        slot = memory.raw.top - memory.stack_start
        fuel = memory.raw.fuel
        try:
            self._port.push(values, argument_name)
            return look(memory.stack_start + slot)
        finally:
            memory.raw.top = memory.stack_start + slot
            memory.raw.fuel = fuel

    def copy_of(self, table: Table) -> Any:
        """Returns a deep copy of a live table."""
        return self._with_pushed((table,), lambda first: self.read(first, 1, "table", is_paid=False)[0])

    def new_table(self, contents: Any) -> Table:
        """Converts a container, and returns its table."""
        table = self._with_pushed((contents,), lambda first: self.read(first, 1, None, is_paid=False, mode=LIVE)[0])
        if not isinstance(table, Table):
            raise TypeError(f"a table is made from a mapping or a sequence, not {type(contents).__name__}")
        return table

    def holds_null(self, table: Table, key: Any) -> bool:
        """Tells whether a table itself has `json.null` under a key."""
        memory = self.memory
        return bool(self._with_pushed((table, key), lambda first: memory.kernels.holds_null(memory.address, first)))

    # For the bridge, on the way in

    @cached_property
    def _adapter(self) -> Adapter:
        return Adapter(self.memory)

    def adapt(self, value: Any, trail: tuple[Any, Any]) -> Any:
        """Returns what to convert in the place of a value that is not plain."""
        return self._adapter.adapt(value, Trail(*trail))

    def make_room(self) -> None:
        self.memory.make_room()

    def root_trail(self, namer: Namer, index: int) -> Trail:
        """Names one of the values that cross together.

        `namer` is a function of the index, a tuple of names and values in turn, or one name. None stands for the
        result of the host call.
        """
        if type(namer) is tuple:
            return Trail(None, namer[index // 2 * 2])
        if namer is None:
            return Trail(None, f"result of {called_name(self.memory)}")
        return Trail(None, namer if isinstance(namer, str) else namer(index))  # type: ignore[operator]

    def check_names(self, names_and_values: tuple[Any, ...]) -> None:
        for name in names_and_values[::2]:
            if not isinstance(name, str):
                raise bad_name(name)

    def refuse_key(self, key: Any, trail: tuple[Any, Any] | None = None) -> NoReturn:
        """Refuses a key that is nil or NaN."""
        path = str(Trail(*trail)) if trail else ""
        raise ConversionError(f"{reprlib.repr(key)} cannot be a key in Ember", path)

    def refuse_repeated_key(self, key: Any, trail: tuple[Any, Any]) -> NoReturn:
        path = str(Trail(*trail))
        raise ConversionError(f"the key {reprlib.repr(key)} and an earlier one are the same in Ember", path)

    @staticmethod
    def raise_unless_refusal(error: BaseException) -> None:
        """Raises an error again, unless it only says that a value cannot cross."""
        if type(error) is not ConversionError:
            raise error

    def refuse_handle(self, handle: Handle) -> NoReturn:
        raise refuse_handle(handle, self.memory)

    def refuse_attribute(self, exposed: expose, name: str | None, request: int) -> NoReturn:
        """Refuses a use of an attribute. The words are the same whether or not the object has one of that name."""
        field = "a key that is no name" if name is None else f"field {reprlib.repr(name)}"
        raise HostError(f"attempt to {_VERBS[request]} {field} of an object, which the host does not allow")

    # For the bridge, on the way out

    def revive(self, kind: int, host: Any, data: bytes) -> Any:
        """Returns the Python object for a userdata of this kind, with this host object and these bytes."""
        if kind == codes.IS_MOMENT:
            return unpack_moment(data, host)
        if kind == codes.IS_VIEW:
            return host.described_row(data)
        raise ConversionError("Python has no type for an Ember userdata")

    def refuse_size(self) -> NoReturn:
        raise LimitReached("memory")

    def refuse_table_as_key(self) -> NoReturn:
        raise ConversionError("a table cannot be a key in Python")

    def refuse_collisions(self) -> NoReturn:
        raise ConversionError("the table's keys collide so often in a Python dict that it would be too slow to use")

    def refuse_copied_key(self, container: dict[Any, Any], key: Any, error: BaseException | None) -> NoReturn:
        """Refuses a key that raised this error, or else that Python cannot tell from an earlier one."""
        if isinstance(error, TypeError):
            raise ConversionError(f"a {type(key).__name__} cannot be a key in Python")
        if error:
            raise error
        earlier = next(other for other in container if other is key or other == key)
        raise ConversionError(f"the keys {reprlib.repr(earlier)} and {reprlib.repr(key)} are the same in Python")

    def locate_root(self, error: BaseException, namer: Namer, index: int) -> NoReturn:
        """Raises an error again, with the name of the value that could not be converted."""
        raise self._located(error, lambda: self.root_trail(namer, index))

    def locate(self, error: BaseException, namer: Namer, values: tuple[Any, ...], container: Any, key: Any) -> NoReturn:
        """Raises an error again, with the path to a key of a container that lies somewhere in the copied values."""

        def trail() -> Trail:
            roots = [(value, self.root_trail(namer, index)) for index, value in enumerate(values)]
            return Trail(trail_to(container, roots), len(container) if type(container) is list else key)

        raise self._located(error, trail)

    @staticmethod
    def _located(error: BaseException, trail: Callable[[], Trail]) -> BaseException:
        return ConversionError(error.reason, str(trail())) if type(error) is ConversionError else error
