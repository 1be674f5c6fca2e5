"""The calls that a worker makes of LLVM. No other process imports this."""

import time

from emberkit import llvm
from emberkit.loading.linker import can_link, link
from emberkit.worker.calls import ObjectCode


def object_code(text: str, level: int) -> ObjectCode:
    """Compiles and links the text of a module."""
    began = time.process_time()
    file = llvm.translate(text, level)
    return ObjectCode(file, link([file]) if can_link([file]) else None, time.process_time() - began)


def features() -> bytes:
    """Lists the features that this processor has, with commas between."""
    return ",".join(each[1:] for each in llvm.host_processor().features.split(",") if each.startswith("+")).encode()
