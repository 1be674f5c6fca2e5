"""The process's spare C stack, which a VM borrows while its native calls nest deep."""

import ctypes
import mmap

from emberjit.abi.feedback import SPARE_STACK_BYTES, SpareStack
from emberjit.runtime.entry_points import Kernels
from emberkit.fibers import jump_addresses, reserve

_mappings: dict[int, mmap.mmap] = {}


def spare_stack_address(kernels: Kernels) -> int:
    """Returns the address of the `SpareStack` record, which is made on first use. May raise `MemoryError`."""
    loop = kernels.interpret.address
    if loop not in _mappings:
        mapping = reserve(SPARE_STACK_BYTES + SpareStack.SIZE)
        record = SpareStack(memoryview(mapping), SPARE_STACK_BYTES)
        record.set_jump, record.long_jump = jump_addresses()
        record.loop = loop
        record.body = kernels.address_of("run_on_spare_stack")
        _mappings.setdefault(loop, mapping)  # Of threads that race here, the first one wins.
    return ctypes.addressof(ctypes.c_char.from_buffer(_mappings[loop], SPARE_STACK_BYTES))
