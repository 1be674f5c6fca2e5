"""Everything in a VM's array: the `State` at offset zero, then the heap. Also the code that lies outside it."""

from __future__ import annotations

from typing import Final

from emberjit.abi.codes import TAG_COUNT, USERDATA_KINDS, WORDS
from emberkit.structs import (
    I16,
    I32,
    PLAIN_NUMBERS,
    U8,
    U16,
    U32,
    ArenaHeader,
    Bytes,
    HalfWords,
    Struct,
    Words,
    inline,
    overlay,
)

METHOD_CACHE_LINES: Final = 256
BYTE_VALUES: Final = 256
LINEAR_ENTRIES: Final = 8
"""A hash part this small has no buckets, and is searched from the start."""
SPARE_SLOTS: Final = 16
"""Slots past `stack_limit`. A built-in may use half of them unasked; the runtime's own calls use the rest."""
SPARE_FRAMES: Final = 6
"""Frames past `frame_limit`, so that a frame can be pushed first and checked when its callee is invoked."""
CARD_SHIFT: Final = 7
CARD_BYTES: Final = 1 << CARD_SHIFT
"""The write barrier notes changes by stretches of the array this long."""
NO_CARD: Final = 1
"""Ends the list of changed cards. It lies within the `State`, so it is never on the list."""


class Instruction(Struct):
    """A fused instruction. `emberjit.fusion.forms` says what each one keeps in these fields."""

    OUTSIDE = READ_ONLY = True

    opcode: U8
    plain_opcode: U8
    """The same, until the native tier replaces `opcode` with `ENTER`."""
    a: U16
    b: U16
    c: U16
    progress: I32
    results: I16
    live: U16
    integer: int
    number: float = overlay("integer")
    child: int = overlay("integer")
    jump: I32
    site: U32 = overlay("jump")
    refund: I32
    count: I32 = overlay("refund")


class FunctionHeader(Struct):
    """What a call needs to know. The function's instructions follow it."""

    OUTSIDE = READ_ONLY = True

    arity: I16
    """The number of parameters, or -1 if it takes any number of arguments."""
    parameters: U16
    capture_count: U16
    is_library: U16
    frame_bytes: I32
    captures: I32
    """How many bytes off the instructions end and the captures start.

    Each capture is twice the slot plus one, or twice the upvalue's index.
    """
    number: I32
    """Which of the packed program's functions it is."""
    plane_size: I32
    """The size of the whole image: see `emberjit.abi.feedback`."""
    native: int
    """The address of its native code, or zero."""
    code: Instruction = inline(0)


class Value(Struct):
    """A Lua value: a tag, and a payload whose meaning depends on it."""

    tag: U8
    cursor: U32
    """Where a `pairs` loop found its key. It is only a hint, and is not copied with the value."""
    integer: int
    number: float = overlay("integer")
    target: Object = overlay("integer")
    string: String = overlay("integer")
    table: Table = overlay("integer")
    closure: Closure = overlay("integer")
    bound: Bound = overlay("integer")
    thread: Thread = overlay("integer")
    userdata: Userdata = overlay("integer")
    cell: Cell = overlay("integer")


class Entry(Struct):
    """A key and its value in a table's hash part. A removed key stays, with a nil value, until a rebuild."""

    tag: U8
    key_tag: U8
    held_tag: U8
    held_kind: U8
    """These two are the collector's, while it waits to learn whether a weak key is alive."""
    next: U32
    """The next entry of the same bucket, counted from one."""
    integer: int
    key: int
    value: Value = overlay("tag", inline=True)


class Object(Struct):
    """The header of everything on the heap. Each object has at least one more word."""

    GUARD = PLAIN_NUMBERS + 1

    kind: U8
    flags: U8
    count: U16
    identity: U32
    """A number that outlasts moves, for hashing and printing. It is given out when first needed."""
    header: int = overlay("kind")


class String(Object):
    """An immutable string of bytes."""

    GUARD = Object.GUARD + 1

    bit: U16 = overlay("count")
    """Which bit stands for this string in a table's `names`."""
    hash: U32 = overlay("identity")
    length: int
    text: Bytes = inline(0)
    """The bytes, then zeros up to a whole word: at least one."""


class Table(Object):
    """A Lua table, which has an array part and a hash part."""

    metatable: Table
    array: Value
    entries: Entry
    """In order of insertion. Past `LINEAR_ENTRIES`, twice as many buckets follow them."""
    names: int
    """A filter of the short string keys: a string whose bit is clear is absent."""
    length: U32
    """Keys 1 to `length` are in the array, perhaps as nils. Key `length + 1` is never in the hash part."""
    array_capacity: U32
    used: U32
    entry_capacity: U32
    border: U32
    """What `#` gave last, and where it starts to look next."""
    named: U32
    """How many entries at the start have short strings as keys, so that a key's bits alone identify them."""


class Cell(Object):
    """Holds a local variable that a closure has captured."""

    value: Value = inline()


class Site(Struct):
    """A string constant, and where the instruction that uses it as a field name found it last."""

    name: String
    hint: U32
    bit: U32


class Block(Object):
    """A loaded program's constants and caches."""

    owner: Userdata
    program: int
    """The address of the packed program, which the owner keeps alive."""
    name: String
    """What messages call it."""
    chunk_name: String
    """The name that `load` was given. If there is none, it is "@" and then `name`."""
    site_count: int
    sites: Site = inline(0)


class Upvalue(Struct):
    """A closure's reference to one captured variable."""

    cell: Cell


class Closure(Object):
    """A Lua function, with the cells that it has captured."""

    function: FunctionHeader
    function_address: int = overlay("function")
    block: Block
    upvalues: Upvalue = inline(0)


class Bound(Object):
    """A built-in function together with values of its own."""

    builtin: int
    values: Value = inline(0)


class Userdata(Object):
    """Raw bytes, or a stand-in for something of the host's."""

    size: int
    metatable: Table
    handle: int
    """The host's number for the object, or zero."""
    weight: int
    """Bytes that the host holds for it, which count as live memory."""
    data: Bytes = inline(0)


class Axis(Struct):
    """One dimension of a `View`."""

    length: int
    stride: int


class View(Userdata):
    """One of the host's numeric arrays, or a row of one."""

    address: int
    position: int
    """Which row it is, among all of the array's rows of its rank."""
    form: U8
    """numpy's letter for the kind of its elements."""
    item_size: U8
    rank: U8
    is_swapped: bool
    is_writable: bool
    axes: Axis = inline(0)


class Finalizer(Object):
    """A link in a list of the tables that have a `__gc` metamethod."""

    table: Table
    next: Finalizer


class Frame(Struct):
    """A suspended call. Its instruction says what becomes of the results that it waits for."""

    instruction: Instruction
    address: int = overlay("instruction")
    base: Value
    block: Block
    top: Value
    """The first free slot, kept only by calls that the instruction must come back from to do more."""


class Thread(Object):
    """A coroutine. Every slot of its stack always holds a valid value, if perhaps a stale one."""

    status: U8 = overlay("flags")
    nesting: U16 = overlay("count")
    stack: Value
    stack_size: int
    frames: Frame
    frame_capacity: int
    top: Value
    frame: Frame
    """The first free slot and frame. While the thread runs, the current ones are in the `State`."""
    resumer: Thread
    depth_beneath: int
    to_close: Table
    """The slot numbers of its to-be-closed variables, in rising order."""
    handlers: int
    """How many message handlers are running, which may overdraw the depth limit a little."""
    barriers: int
    """How many of its calls a yield cannot cross: the host's, a finalizer's or `coroutine.close`'s."""


class CachedMethod(Struct):
    """Where a name was found by following `__index` from a metatable."""

    metatable: Table
    name: String
    value: Value
    epoch: int


class BuiltinName(Struct):
    """A built-in's path from the globals. That of a private one starts with an underscore."""

    OUTSIDE = True

    text: str


class Root(Struct):
    """A reference in the `State` that the collector follows."""

    target: Object
    string: String = overlay("target")
    table: Table = overlay("target")


class OutsideRoot(Struct):
    """A value that the host keeps outside the array. The collector follows it, and updates it."""

    OUTSIDE = True

    tag: int
    payload: int


class RootBlock(Struct):
    """An array of records that each start with an `OutsideRoot`."""

    OUTSIDE = True

    first: int
    """Their address."""
    count: int
    stride: int
    next: int
    """The address of another block, or zero."""


class State(ArenaHeader):
    """The header of a VM's array."""

    BOUNDS_TEST = "check_access"

    # The machine. The dispatch loop keeps the first six in processor registers.
    pc: Instruction
    base: Value
    block: Block
    frame: Frame
    fuel: int
    progress: int
    """How many base instructions of the running function lie behind `pc` and are paid for."""
    top: Value
    callee: Value
    stack_limit: Value
    frame_limit: Frame
    action: int
    failure: int
    """The status that a built-in passes on after a helper has returned false."""

    # The heap.
    free: int
    heap_limit: int
    need: int
    capacity: int
    wanted_capacity: int
    live: int
    peak: int
    weight: int
    spare: int
    """The least room to leave after a collection. It starts small, and doubles."""
    collections: int
    collected_at: int
    free_after_collection: int
    epoch: int
    identities: int
    string_count: int
    strings_made: int
    text_length: int
    string_mask: int
    strings: Words
    hash_key: int

    # Set by the host.
    fuel_granted: int
    fuel_limit: int
    output_limit: int
    memory_limit: int
    depth_limit: int
    stress: bool
    finalizing: bool
    collector_stopped: bool
    has_local_time: bool
    """Whether dates are in the process's time zone, and not in UTC."""
    builtins: int
    """The address of the built-ins' entry points."""
    builtin_names: BuiltinName
    builtin_names_address: int = overlay("builtin_names")
    markers: Instruction
    markers_address: int = overlay("markers")
    marks: int
    """The address of a byte for each handle, which the collector sets if the object is alive."""
    random: Words = inline(4)
    seed: int
    output_length: int
    output_allowed: int

    # Calls from and to the host.
    runs: int
    run_start: int
    """How much fuel the VM had spent when the current run or call began."""
    host_calls: int
    host_handle: int
    host_request: int
    """What a `HOST_CALL` wants of the object with that handle: see `emberjit.abi.bridge`."""
    outside_roots: int
    """The address of the first `RootBlock`, or zero."""
    slab: int
    """The address of the `SlabHeader` that `load` puts small chunks after, or zero if the run has been lent none."""

    # The native tier.
    sample_at: int
    is_profiling: int
    in_native: bool
    c_stack_limit: int
    """As an offset from the state, like any pointer."""
    native_fuel: int
    native_exits: int
    wanted_slots: int
    wanted_frames: int
    last_pc: Instruction
    last_frame: int
    last_handle: int
    last_program: int
    last_plane_size: int
    """The instrumented loop's last instruction, with its frame and program."""
    recording: int
    """The address of a `Recording` for that loop to write to, or zero."""

    # Batches.
    boundary: int
    """Changes below this offset are noted: see `emberjit.kernels.heap.barrier`."""
    card_links: int
    """The address of a half word for each card: zero, or the card that was changed before it."""
    last_card: int
    stream: int
    """The row's number, which is the second half of the seed."""
    is_unseeded: bool

    # A runtime error that is still to be put into words.
    fault_text: str
    fault_text_address: int = overlay("fault_text")
    fault_detail: str
    fault_detail_address: int = overlay("fault_detail")
    fault_number: int
    fault_argument: int
    fault_is_in_instruction: bool
    """Whether an instruction ran into it, and not a built-in."""
    fault_values: Value = inline(2)

    # What the host may ask about past runtime errors.
    fault_count: int
    nil_instruction: int
    nil_operand: int
    """The address of the instruction behind `nil_message`, and which of its operands was nil."""

    nil: Value = inline()
    immediates: Value = inline(2)
    """Where the constant operands of an instruction are put for its slow path."""

    # Roots. The collector follows `error`, and every reference from `thread` up to `finalizers`.
    error: Value = inline()
    thread: Thread
    main_thread: Thread
    crashed: Thread
    """The coroutine that the current error came out of. Its `resumer` leads on to the one before."""
    globals: Table
    fallbacks: Table
    private: Table
    """The table that the library's files share."""
    output: Userdata
    overflow: String
    """The latest "stack overflow" message, by which the host knows that error from others."""
    nil_message: String
    """The message of the latest runtime error, if a nil operand caused it. The host may then suggest another name."""
    null: Userdata
    """`json.null`."""
    metatables: Root = inline(TAG_COUNT)
    userdata_metatables: Root = inline(USERDATA_KINDS)
    """The metatable that a new userdata of each kind gets."""
    words: Root = inline(len(WORDS))
    finalizers: Finalizer
    due_finalizers: Finalizer
    step_debt: int
    """The bytes that `collectgarbage("step")` must still pay for before it collects. A row undoes it, as a root."""

    characters: HalfWords = inline(BYTE_VALUES)
    """A cache of the one-byte strings, by their offset in words. Zero is a miss."""
    methods: CachedMethod = inline(METHOD_CACHE_LINES)


HEAP_START: Final = State.SIZE
