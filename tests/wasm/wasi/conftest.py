import functools
import struct

import pytest
import wasmtime

from emberjit import Limits, wasm
from emberjit.wasm.wasi.calls import NAMESPACES
from emberjit.wasm.wasi.codes import Errno, Right

RESULT = 8
BUFFERS = 16
DATA = 1 << 14


@functools.cache
def relay(namespace):
    """Exports a function that calls each of WASI's."""
    imports, exports = [], []
    for name, call in NAMESPACES[namespace].items():
        takes, gives = call.signature
        kind = f"(param {' '.join(takes)}) (result {' '.join(gives)})"
        arguments = " ".join(f"(local.get {index})" for index in range(len(takes)))
        imports.append(f'(import "{namespace}" "{name}" (func ${name} {kind}))')
        exports.append(f'(func (export "{name}") {kind} (call ${name} {arguments}))')
    return wasm.Module(wasmtime.wat2wasm(f"(module {' '.join(imports)} (memory 2) {' '.join(exports)})"))


class Guest:
    """Makes WASI's calls as a module would. A string stands for its address and size, and an error gives its name."""

    def __init__(self, files=None, namespace="wasi_snapshot_preview1", wasi=None, stdin=None, stdout=None, **limits):
        self.wasi = wasi or wasm.Wasi(files=files, stdin=stdin, stdout=stdout)
        self.files = self.wasi.files
        self.instance = relay(namespace).instantiate(limits=Limits(**limits), engine="interpreter", wasi=self.wasi)
        self.memory = self.instance.memory.array.data

    def __call__(self, name, *arguments):
        numbers, free = [], 1024
        for argument in arguments:
            if isinstance(argument, str):
                text = argument.encode()
                self.memory[free : free + len(text)] = text
                numbers += [free, len(text)]
                free += len(text)
            else:
                numbers.append(argument)
        error = self.instance.exports[name](*numbers)
        return Errno(error).name if error else None

    def result(self, form="<I"):
        return struct.unpack_from(form, self.memory, RESULT)[0]

    def filled(self):
        return bytes(self.memory[DATA : DATA + self.result()])

    def open(self, path, mode="r", folder=3, follow=True):
        how = {"w": 9, "a": 1, "x": 5, "d": 2}.get(mode, 0)
        rights = Right.READ | (0 if mode in "rd" else Right.WRITE)
        return self("path_open", folder, int(follow), path, how, rights, 0, int(mode == "a"), RESULT) or self.result()

    def read(self, number, size=1 << 16):
        struct.pack_into("<II", self.memory, BUFFERS, DATA, size)
        return self("fd_read", number, BUFFERS, 1, RESULT) or self.filled()

    def write(self, number, data):
        self.memory[DATA : DATA + len(data)] = data
        struct.pack_into("<II", self.memory, BUFFERS, DATA, len(data))
        return self("fd_write", number, BUFFERS, 1, RESULT)

    def seek(self, number, distance, origin=0):
        return self("fd_seek", number, distance, origin, RESULT) or self.result("<Q")

    def load(self, path, folder=3):
        number = self.open(path, folder=folder)
        return number if isinstance(number, str) else self.read(number)

    def store(self, path, data):
        number = self.open(path, "w")
        return number if isinstance(number, str) else self.write(number, data) or self("fd_close", number)

    def stat(self, path, form="<QQB7xQQQQQ", follow=True):
        return self("path_filestat_get", 3, int(follow), path, DATA) or struct.unpack_from(form, self.memory, DATA)

    def readlink(self, path):
        return self("path_readlink", 3, path, DATA, 4096, RESULT) or self.filled()

    def names(self, path, room=4096):
        """Yields a folder's names but for "." and "..", and reads more only when they are wanted."""
        number, cookie = self.open(path, "d"), 2
        while True:
            assert self("fd_readdir", number, DATA, room, cookie, RESULT) is None
            data = self.filled()
            is_last = len(data) < room
            while len(data) >= 24 and len(data) >= (end := 24 + struct.unpack_from("<I", data, 16)[0]):
                (cookie,) = struct.unpack_from("<Q", data)
                yield data[24:end].decode()
                data = data[end:]
            if is_last:
                return

    def poll(self, *subscriptions, form="<QB7xI4xQ8xH6x"):
        """Each subscription is its fields after the tag, which is its index. Gives the tags of the events."""
        data = b"".join(struct.pack(form, tag, *fields) for tag, fields in enumerate(subscriptions))
        self.memory[1024 : 1024 + len(data)] = data
        assert self("poll_oneoff", 1024, DATA, len(subscriptions), RESULT) is None
        events = [*struct.iter_unpack("<QH22x", self.memory[DATA : DATA + 32 * self.result()])]
        assert not any(error for _, error in events)
        return [tag for tag, _ in events]


@pytest.fixture
def new_guest():
    return Guest
