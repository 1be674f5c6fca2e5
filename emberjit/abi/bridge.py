"""What the bridge's kernels and the host share: the port of a VM, handles, and the state of a conversion.

The *bridge* is the kernels that call CPython. A *port* is the Python object through which they reach one VM.
"""

from __future__ import annotations

from typing import Final

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi.layout import OutsideRoot, RootBlock, State
from emberkit.pyobjects import PyObject
from emberkit.structs import WORD, Struct, Words, inline

# Who may enter a VM.
FREE: Final = 0
BUSY: Final = 1
"""Nobody."""
CONVERTING: Final = 2
"""The converter that the holder is running, but only to read and write tables."""
CALLING_HOST: Final = 3
"""The host function that the holder is running."""
AWAITING: Final = 4
"""An async host function that the holder is awaiting."""
WATCHED: Final = 5
"""Whoever `Watch.access` says, once `Port.wake` has undone what Python's last full collection did."""

# What a `Proxy` stands for.
FOR_HOST, FOR_HANDLE, FOR_FINALIZER = range(3)

# What a `HOST_CALL` wants, in `State.host_request`.
CALL_FUNCTION, CALL_METHOD, READ_ATTRIBUTE, WRITE_ATTRIBUTE = range(4)

# What a script may do with a name of an exposed object.
MAY_READ, MAY_WRITE, MAY_CALL = 1, 2, 4

# The statuses that the bridge adds to those of `emberjit.abi.codes`. Each but the first comes with `Port.passed`.
SERVE: Final = -32
"""Only Python can go on with the host call: that of a service, a deferred one, or one with large arguments."""
BAD_ARGUMENTS: Final = -33
"""They could not be converted, as the exception says."""
CALL_WITH: Final = -34
"""Python has converted the arguments, which are in the tuple, and the bridge is to make the call."""
RETURNED: Final = -35
"""The host function gave this result, which only Python can deliver."""
RAISED: Final = -36
BAD_RESULT: Final = -37

# How values are given to Python.
COPIED: Final = 0
LIVE: Final = 1
"""A table becomes a handle."""
FIRST_LIVE: Final = 2
"""The same, and any further results are dropped."""
OPAQUE: Final = 3
"""Any value becomes a handle that can only be passed back."""

# Kinds of `Blueprint`, with what its number and its data are.
MAKE_BUILTIN: Final = 0
"""The built-in's number."""
MAKE_GLOBAL: Final = 1
"""The data is the name of the global whose value is wanted."""
MAKE_PRIVATE_TABLE: Final = 2
MAKE_HOST_FUNCTION: Final = 3
"""The number of a host object, as for the next two."""
MAKE_CHUNK: Final = 4
"""The data is a `ChunkBlueprint`, and then its two names."""
MAKE_NAMED_TUPLE: Final = 5
"""The data is a tuple of the items and the metatable."""
MAKE_USERDATA: Final = 6
"""It is added to the kind of userdata. The data is its bytes."""

# Keys of the functions in the library's private table that do what a handle cannot without running code.
INDEX_FUNCTION, ASSIGN_FUNCTION, INVOKE_FUNCTION = range(1, 4)

NO_ANCHOR: Final = -1
GLOBALS_ANCHOR: Final = -2
"""Stands for the table of globals, which needs none."""
CACHED_STRINGS: Final = 512
SHORT_STRING_WORDS: Final = MAX_SHORT_STRING // WORD + 1


class ChunkBlueprint(Struct):
    """What it takes to make the main function of a program."""

    OUTSIDE = True

    weight: int
    image: int
    program: int
    """The addresses of the packed image and program."""
    name_length: int
    chunk_name_length: int
    """It is -1 if the chunk name is "@" and then the name."""


class CachedString(Struct):
    """A short string that was given to Python, whose hash Python may have worked out since."""

    OUTSIDE = True

    text: PyObject
    length: int
    words: Words = inline(SHORT_STRING_WORDS)


class Known(Struct):
    """The Python objects that the bridge refers to. There is one set for the process."""

    OUTSIDE = True

    none: PyObject
    true: PyObject
    false: PyObject
    null: PyObject
    in_key: PyObject
    """Stands in a trail for the key itself, and not what it leads to."""
    int_type: PyObject
    float_type: PyObject
    str_type: PyObject
    bytes_type: PyObject
    list_type: PyObject
    tuple_type: PyObject
    dict_type: PyObject
    multiple_type: PyObject
    deferred_type: PyObject
    exposed_type: PyObject
    blueprint_type: PyObject
    host_function_type: PyObject
    host_object_type: PyObject
    table_type: PyObject
    function_type: PyObject
    coroutine_type: PyObject
    opaque_type: PyObject
    globals_type: PyObject
    proxy_type: PyObject
    gc_callbacks: PyObject
    gc_callback: PyObject
    """The bridge's entry for that list, until it has been added."""
    generation_key: PyObject
    first_port: Port
    """The list of the ports that have ever had a handle."""
    clock: PyObject
    argument_name: PyObject
    result_name: PyObject
    function_call: int
    """The address of the kernel that is `Function.__call__`."""
    strings: CachedString = inline(CACHED_STRINGS)


class Exposed(PyObject):
    """The slots of `emberjit.expose`, which Python puts in the order of their names."""

    access: PyObject
    """A dict from each name to a tuple of that name and what may be done with it."""
    key: PyObject
    target: PyObject


class Records(RootBlock):
    """Records in memory that grows."""

    capacity: int


class AddressMap(Struct):
    """A hash table from numbers other than zero to numbers."""

    OUTSIDE = True

    slots: int
    """The address of its pairs of words, or zero."""
    mask: int
    count: int


class Reading(Struct):
    """How far a copy of some values into Python has come."""

    OUTSIDE = True

    values: PyObject
    """The tuple that will be the outcome, or null if no copy is under way."""
    namer: PyObject
    mode: int
    is_paid: bool
    room: int
    """How many more bytes the copy may take."""
    seen: AddressMap = inline()
    """The Python object for the offset of each object that has been met. Its container keeps it alive."""
    tables: Records = inline()
    """The tables whose copies have been made empty."""
    filled: int
    position: int
    """Which of those is being filled, and how far, as `next_pair` counts."""


class Watch(Struct):
    """A VM's part in Python's full collections: see `emberjit.kernels.cycles`."""

    OUTSIDE = True

    next: Port
    previous: Port
    is_listed: bool
    has_nothing_to_lend: bool
    """Whether a search has found so, and nothing has claimed the VM since."""
    must_collect: bool
    is_retry: bool
    """Whether only the handles that were dropped last time may be dropped."""
    access: int
    lent_from: int
    """The address of the list of host objects while some are lent, or zero."""
    proxies: Records = inline()
    """Borrowed pointers to those of the mirror."""
    held: PyObject
    """A list of the parts of the mirror that must survive, or null if there is no mirror."""
    debt: int
    paid_at: float


class Port(PyObject):
    """One VM, as the bridge sees it. Each field is an attribute in Python.

    The port only borrows the objects that it points to. They all last as long as the driver, which every caller holds.
    """

    vm: State
    """It changes when the array grows, which any Python code may make it do."""
    known: Known
    driver: PyObject
    exchange: PyObject
    objects: PyObject
    """The list of the host objects."""
    owner: PyObject
    """A weak reference to what handles should keep alive besides the driver, or null."""
    loop: int
    """The address of the dispatch loop, or zero if only the driver may run it."""

    access: int
    holder: int
    """The thread that has entered the VM."""
    host_depth: int
    """How many host functions are running."""
    is_paused: bool
    is_stopped: bool
    """Whether a call beneath a host function has ended the run."""
    is_interrupted: bool
    needs_driver: bool
    """Whether Python has done work beneath a host function, so that the driver must see the rest of the run."""
    seconds: float
    deadline: float
    """These two are infinite if there is no limit."""
    swept_at: int
    """How many collections there had been when host objects were last let go."""

    mode: int
    """How results and arguments are given to Python."""
    gives_bytes: bool
    keeps_none: bool
    """Whether `None` in a container goes in as `json.null`."""

    anchors: Records = inline()
    free_anchor: int
    """The first unused one, counted from one."""
    handle_count: int
    watch: Watch = inline()
    reading: Reading = inline()
    passed: PyObject
    """The object that comes with a status, until it is handed on."""


class Front(PyObject):
    """An instance of `VM`, whose only slot is its port."""

    port: Port


class Handle(PyObject):
    """A Python object that stands for a value in a VM, and keeps that alive."""

    vectorcall: int
    weak_references: PyObject
    port: Port
    driver: PyObject
    owner: PyObject
    anchor: int
    """Which of the port's anchors holds the value."""
    proxy: PyObject
    """Leads to the mirror of the value, during a full collection."""
    was_dropped: bool
    """Whether the last of those found it unreachable, before a finalizer brought it back."""


class Proxy(PyObject):
    """An object of a mirror, which notes what Python's collector decides about it."""

    item: PyObject
    port: Port
    """It is borrowed, and null once the mirror has been removed."""
    index: int
    """Its place among the port's proxies."""
    role: int
    number: int
    """That of the host object, or the offset of the finalizer."""
    is_dropped: bool
    """Whether the collector has found it unreachable."""
    traversals: int
    """How often it has been traversed since then."""


class Anchor(OutsideRoot):
    """Holds the value of a handle. The anchors are also a hash table, by which a value finds its handle."""

    handle: Handle
    identity: int
    next: int
    """The next of the same bucket, or the next unused one, counted from one."""
    bucket: int
    """The first of the bucket that has this anchor's number, counted from one."""
