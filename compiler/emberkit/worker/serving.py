"""A worker process. It calls the functions that its parent names on standard input, one at a time and within limits."""

import contextlib
import gc
import importlib
import os
import pickle
import resource
import select
import signal
import socket
import sys
import threading
import traceback
from typing import Final

from emberkit.errors import BuildError, Unsupported
from emberkit.worker.messages import receive, send

_IDLE_SECONDS: Final = 60
_WATCH_MILLISECONDS: Final = 200
_YOUNG_OBJECTS: Final = 50_000
"""Imports and passes make many objects that last, and the collector's default of 700 would keep looking at them."""


def _lower_limit(kind: int, most: int) -> None:
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(soft, most), hard))


def _end_with_parent(channel: socket.socket, parent: int) -> None:
    """Exits when the parent hangs up or ends, even in the middle of LLVM."""
    watcher = select.poll()
    watcher.register(channel, select.POLLHUP)
    # A child of the parent may hold the channel open.
    while not watcher.poll(_WATCH_MILLISECONDS) and os.getppid() == parent:
        pass
    os._exit(0)


def _answer(request: bytes | bytearray) -> bytes:
    """Makes one call, and returns its result and its exception, pickled."""
    try:
        name, seconds, arguments = pickle.loads(request)
        module, _, function = name.rpartition(".")
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process.
        return pickle.dumps((getattr(importlib.import_module(module), function)(*arguments), None))
    except (BuildError, Unsupported, MemoryError) as error:
        return pickle.dumps((None, error))
    except (ImportError, OSError) as error:
        return pickle.dumps((None, BuildError(f"the compiler's process cannot load what it needs: {error}")))
    except Exception:
        return pickle.dumps((None, BuildError(f"failed\n{traceback.format_exc().rstrip()}")))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main(parent: int, most_bytes: int) -> None:
    """Serves until the parent goes, or has long had no work."""
    # It must not keep the parent's folder or files in use.
    os.chdir("/")
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    _lower_limit(resource.RLIMIT_AS, most_bytes)
    _lower_limit(resource.RLIMIT_CORE, 0)
    gc.set_threshold(_YOUNG_OBJECTS)
    channel = socket.socket(fileno=0)
    channel.settimeout(_IDLE_SECONDS)
    threading.Thread(target=_end_with_parent, args=(channel, parent), daemon=True).start()
    with contextlib.suppress(OSError):
        while True:
            send(channel, _answer(receive(channel)))
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
