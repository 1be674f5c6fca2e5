"""A worker process. It calls the functions that its parent names on standard input, one at a time and within limits."""

import contextlib
import gc
import importlib
import importlib.util
import itertools
import os
import pickle
import resource
import select
import signal
import sys
import threading
import traceback
from typing import Any, Final

from emberkit.errors import BuildError, Unsupported
from emberkit.worker.channel import Channel

_IDLE_SECONDS: Final = 60
_WATCH_MILLISECONDS: Final = 200
_YOUNG_OBJECTS: Final = 50_000
"""Imports and passes make many objects that last, and the collector's default of 700 would keep looking at them."""


def _lower_limit(kind: int, most: int) -> None:
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(soft, most), hard))


def _end_with_parent(parent: int) -> None:
    """Exits when the parent hangs up or ends, even in the middle of LLVM."""
    watcher = select.poll()
    watcher.register(sys.stdin, select.POLLHUP)
    # A child of the parent may hold the channel open.
    while not watcher.poll(_WATCH_MILLISECONDS) and os.getppid() == parent:
        pass
    os._exit(0)


def _find(name: str) -> Any:
    """Imports a function by its full name. The packages around it are left empty, or they would import everything."""
    *packages, module, function = name.split(".")
    for package in itertools.accumulate(packages, "{}.{}".format):
        if package not in sys.modules and (spec := importlib.util.find_spec(package)):
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return getattr(importlib.import_module(".".join((*packages, module))), function)


def _answer(request: bytes | bytearray) -> bytes:
    """Makes one call, and returns its result and its exception, pickled."""
    try:
        name, seconds, arguments = pickle.loads(request)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process.
        return pickle.dumps((_find(name)(*pickle.loads(arguments)), None))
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
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
    _lower_limit(resource.RLIMIT_AS, most_bytes)
    _lower_limit(resource.RLIMIT_CORE, 0)
    gc.set_threshold(_YOUNG_OBJECTS)
    channel = Channel(0, os.dup(1), _IDLE_SECONDS)
    os.dup2(2, 1)  # Nothing else may write among the replies.
    threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()
    with contextlib.suppress(OSError):
        while True:
            channel.send(_answer(channel.receive()))
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
