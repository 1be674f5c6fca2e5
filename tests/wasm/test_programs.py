import io
import json
import os
import platform
import re
import select
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import wasmtime
from click.testing import CliRunner

from emberjit import LimitExceeded, Limits, wasm
from emberjit.cli import commands

ROOT = Path(__file__).parents[2]
IMPORTS = {
    "fd_write": "i32 i32 i32 i32", "fd_read": "i32 i32 i32 i32", "args_get": "i32 i32", "random_get": "i32 i32",
    "fd_close": "i32", "fd_prestat_get": "i32 i32", "poll_oneoff": "i32 i32 i32 i32", "clock_time_get": "i32 i64 i32",
    "fd_filestat_get": "i32 i32", "fd_fdstat_get": "i32 i32", "fd_fdstat_set_flags": "i32 i32", "fd_tell": "i32 i32",
    "fd_seek": "i32 i64 i32 i32", "fd_sync": "i32", "fd_renumber": "i32 i32", "sock_shutdown": "i32 i32",
    "path_symlink": "i32 i32 i32 i32 i32", "path_unlink_file": "i32 i32 i32",
}  # fmt: skip


def program(body):
    """The buffer list at address 0 names the 8 bytes at 16. What `body` leaves is the exit status."""
    imports = " ".join(
        f'(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {takes}) (result i32)))'
        for name, takes in IMPORTS.items()
    )
    body = re.sub(r"(?<![\w.$])(?<!const )(?<!br )-?\d+", r"(i32.const \g<0>)", body)
    return wasmtime.wat2wasm(rf"""(module {imports}
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory 1) (data (i32.const 0) "\10\00\00\00\08") (func (export "_start") {body} (call $exit)))""")


WRITE = "(call $fd_write 1 0 1 8)"


def output_of(body, *arguments, **options):
    output = io.BytesIO()
    assert wasm.run(program(body), arguments, stdout=output, **options) == 0
    return output.getvalue()


def emberjit(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "emberjit", *arguments], capture_output=True, text=True, **options)


def show(start, size):
    """Writes this part of memory, and leaves the error number."""
    return f"(i32.store 0 {start}) (i32.store 4 {size}) {WRITE}"


def store(start, data):
    return " ".join(f"(i32.store8 {start + at} {byte})" for at, byte in enumerate(data))


def test_streams_and_arguments():
    assert output_of(f"(drop (call $fd_read 0 0 1 8)) {WRITE}", stdin=b"12345678 and more") == b"12345678"
    assert output_of(f"(drop (call $args_get 100 9)) {WRITE}", "één", "b") == "één\0b\0".encode()


RANDOM = f"(drop (call $random_get 16 8)) {WRITE}"


def test_random_bytes_repeat_only_with_a_seed():
    first, again, other = (output_of(RANDOM, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert len({first, output_of(RANDOM), output_of(RANDOM), output_of(RANDOM, seed=None)}) == 4


@pytest.mark.parametrize("command", ["run", "explore"])
def test_the_commands_take_the_systems_entropy_unless_seeded(command, tmp_path, monkeypatch):
    monkeypatch.setattr("random.SystemRandom.randbytes", lambda _, count: b"!" * count)
    (path := tmp_path / "random.wasm").write_bytes(program(RANDOM))
    assert CliRunner().invoke(commands, [command, str(path)]).stdout_bytes == b"!" * 8
    assert CliRunner().invoke(commands, [command, "--seed", "0", str(path)]).stdout_bytes == output_of(RANDOM, seed=0)


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def test_a_stream_is_a_terminal_or_an_empty_file_of_no_known_type():
    def status(descriptor):
        body = f"(memory.fill 100 255 64) (drop (call $fd_filestat_get {descriptor} 100)) {show(100, 64)}"
        return struct.unpack("<8Q", output_of(body, stdin=Terminal(), stderr=io.StringIO()))

    assert [*map(status, range(3))] == [(0, 1, 2, 1, 0, 0, 0, 0), (0, 2, 0, 1, 0, 0, 0, 0), (0, 3, 0, 1, 0, 0, 0, 0)]


def test_a_stream_keeps_its_flags_under_another_number():
    moved = "(drop (call $fd_fdstat_set_flags 2 1)) (drop (call $fd_renumber 2 1))"
    errors = io.BytesIO()
    assert output_of(f"{moved} (drop (call $fd_fdstat_get 1 16)) {WRITE}", stderr=errors) == b""
    assert struct.unpack("<BxH4x", errors.getvalue()) == (0, 1)


def test_polling_reports_what_needs_no_wait():
    clock, read, write = range(3)
    wanted = [(clock, 1, 0, 0), (clock, 1, 10**9, 0), (clock, 0, 10**9, 1), (read, 0, 0, 0), (write, 0, 0, 0)]
    data = b"".join(struct.pack("<QB7xI4xQ8xH6x", tag, *each) for tag, each in enumerate(wanted))
    output = output_of(f"{store(1000, data)} (drop (call $poll_oneoff 1000 104 5 100)) {show(100, 4 + 4 * 32)}")
    assert output[:4] == struct.pack("<I", 4)
    assert [*struct.iter_unpack("<QHB21x", output[4:])] == [(0, 0, clock), (2, 0, clock), (3, 0, read), (4, 8, write)]


class Narrow(io.RawIOBase):
    """Takes and gives at most three bytes at a time."""

    def __init__(self, data=b""):
        self.file = io.BytesIO(data)

    def readinto(self, buffer):
        return self.file.readinto(memoryview(buffer)[:3])

    def write(self, data):
        return self.file.write(data[:3])


def copying(descriptor):
    read = "(i32.store 4 8) (drop (call $fd_read 0 0 1 4))"
    return program(f"(loop {read} (drop (call $fd_write {descriptor} 0 1 8)) (if (i32.load 4) (then (br 1)))) 0")


@pytest.mark.parametrize(("descriptor", "name"), [(1, "stdout"), (2, "stderr")])
@pytest.mark.parametrize("source", [Narrow, io.BytesIO])
def test_short_reads_and_writes_lose_nothing(source, descriptor, name):
    data, output = bytes(range(100)), Narrow()
    assert wasm.run(copying(descriptor), stdin=source(data), **{name: output}) == 0
    assert output.file.getvalue() == data


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_non_blocking_input_is_waited_for(buffering, monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    new_poller = select.poll

    with open(reading, "rb", buffering) as source, open(writing, "wb") as sink:

        def arrive_late():
            if not sink.closed:
                sink.write(b"late")
                sink.close()
            return new_poller()

        monkeypatch.setattr(select, "poll", arrive_late)
        assert wasm.run(copying(1), stdin=source, stdout=(output := io.BytesIO())) == 0
    assert output.getvalue() == b"late"


def test_a_full_output_pipe_is_waited_for_only_until_the_deadline():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(reading, "rb"), open(writing, "wb", 0) as sink, pytest.raises(LimitExceeded) as caught:
        wasm.run(program(f"(loop {show(100, 60000)} (drop) (br 0)) 0"), stdout=sink, limits=Limits(seconds=0.1))
    assert caught.value.kind == "seconds"


def test_one_read_fills_several_buffers():
    buffers = store(100, struct.pack("<6I", 20, 4, 0, 0, 16, 4))
    assert output_of(f"{buffers} (drop (call $fd_read 0 100 3 8)) {WRITE}", stdin=b"123456789") == b"56781234"


@pytest.mark.parametrize(
    ("body", "error_number"),
    [
        ("(call $fd_write 3 0 1 8)", 8),
        (f"(drop (call $fd_close 1)) {WRITE}", 8),
        ("(call $fd_prestat_get 3 8)", 8),
        ("(call $fd_write 1 65535 1 8)", 21),
        ("(call $random_get 16 -1)", 21),
        ("(call $fd_write 1 0 -1 8)", 28),
        ("(call $clock_time_get 9 (i64.const 0) 8)", 28),
        ("(call $clock_time_get 1 (i64.const 0) 8)", 0),
        ("(i32.store 124 1000) (call $poll_oneoff 100 200 1 8)", 0),
        ("(call $poll_oneoff 100 200 -1 8)", 28),
        ("(call $poll_oneoff 100 65535 1 8)", 21),
        ("(call $fd_prestat_get 0 8)", 8),
        ("(call $fd_filestat_get 3 100)", 8),
        ("(call $fd_filestat_get 1 65500)", 21),
        ("(drop (call $fd_close 0)) (call $fd_filestat_get 0 100)", 8),
        ("(call $fd_read 1 0 1 8)", 8),
        ("(call $fd_write 0 0 1 8)", 8),
        ("(call $fd_tell 0 8)", 70),
        ("(call $fd_tell 3 8)", 8),
        ("(call $fd_seek 1 (i64.const 0) 0 8)", 70),
        ("(call $fd_sync 1)", 28),
        ("(call $fd_fdstat_set_flags 0 0)", 0),
        ("(call $fd_fdstat_set_flags 0 4)", 58),
        ("(call $fd_fdstat_set_flags 0 32)", 28),
        ("(call $fd_renumber 1 3)", 8),
        (f"(drop (call $fd_renumber 1 2)) {WRITE}", 8),
        ("(drop (call $fd_renumber 0 0)) (call $fd_read 0 0 1 8)", 0),
        ("(call $sock_shutdown 1 0)", 57),
        ("(call $sock_shutdown 3 0)", 8),
        ("(call $path_unlink_file 0 16 1)", 54),
        ("(call $path_symlink 16 1 0 16 1)", 54),
        ("(call $path_symlink 0 1 3 16 1)", 8),
    ],
)
def test_a_program_gets_error_numbers(body, error_number):
    assert wasm.run(program(body)) == error_number


def test_an_import_replaces_one_function_of_wasi_and_leaves_the_rest():
    imports = {"wasi_snapshot_preview1": {"poll_oneoff": lambda *_: 5}}
    assert wasm.run(program("(call $poll_oneoff 0 0 0 0)"), imports=imports) == 5


def test_standard_input_is_any_bytes_and_no_text():
    assert output_of(f"(drop (call $fd_read 0 0 1 8)) {WRITE}", stdin=bytearray(b"12345678")) == b"12345678"
    for text in ("words", io.StringIO("words")):
        with pytest.raises(TypeError, match="stdin is bytes"):
            wasm.run(program("0"), stdin=text)


def test_output_stops_at_its_limit():
    with pytest.raises(LimitExceeded, match="output limit of 20 bytes"):
        wasm.run(program(f"(loop (drop {WRITE}) (br 0)) 0"), stdout=(output := io.BytesIO()), limits=Limits(output=20))
    assert len(output.getvalue()) == 20


def test_the_command_gives_the_status_and_counts_instructions(tmp_path):
    (path := tmp_path / "seven.wasm").write_bytes(program("(i32.add 3 4)"))
    done = emberjit("run", "--stats", path)
    assert done.returncode == 7
    assert re.search(r"2 +40.0% +i32.const", done.stderr)
    path.write_bytes(program("(loop (br 0)) 0"))
    assert emberjit("run", "--fuel", "1000", path).returncode == 3
    path.write_bytes(program("0")[:-20])
    done = emberjit("check", path)
    assert (done.returncode, "seven.wasm: at byte" in done.stderr) == (1, True)


@pytest.fixture
def add_to_byte(tmp_path):
    (path := tmp_path / "add.wasm").write_bytes(wasmtime.wat2wasm((ROOT / "examples" / "add_to_byte.wat").read_text()))
    return path


def test_reading_a_local_twice_costs_nothing(add_to_byte):
    assert emberjit("dis", add_to_byte).stdout.count("local.get 0") == 2
    steps = [line.split()[1] for line in emberjit("dis", "--stage", "fused", add_to_byte).stdout.splitlines()[1:]]
    assert steps == ["i32.load8_u", "i32.add", "i32.store8", "return"]
    optimised = emberjit("dis", "--stage", "llvm", add_to_byte).stdout
    assert [optimised.count(each) for each in ("load i8", "add i8", "store i8")] == [1, 1, 1]
    if platform.machine() == "x86_64":
        assert re.search(r"addb\s+%\w+, \(%\w+,%\w+\)", emberjit("dis", "--stage", "asm", add_to_byte).stdout)
    assert "exports no function _start" in emberjit("run", add_to_byte).stderr


@pytest.fixture
def compile_c(tmp_path):
    """Skips only if the tools cannot build an empty program. Any other failure to compile is the test's."""
    target = tmp_path / "program.wasm"
    command = ["clang", "--target=wasm32-wasi", "-O2", "-x", "c", "-", "-o", target]
    if not shutil.which("clang") or subprocess.run(command, input=b"int main(void) {}").returncode:
        pytest.skip("needs clang, lld, wasi-libc and clang's runtime for wasm32")

    def compile_c(source):
        subprocess.run(command, input=source, text=True, check=True)
        return target

    return compile_c


def test_the_c_library_sees_pipes(compile_c):
    module = compile_c("""#include <errno.h>
        #include <fcntl.h>
        #include <poll.h>
        #include <sys/stat.h>
        #include <unistd.h>
        int main(void) {
            struct stat status;
            struct pollfd output = {1, POLLOUT};
            for (int each = 0; each < 3; each++) {
                if (fstat(each, &status) || S_ISDIR(status.st_mode) || isatty(each)) return 1;
                if (lseek(each, 0, SEEK_CUR) != -1 || errno != ESPIPE) return 2;
                if (fcntl(each, F_GETFL) != (each ? O_WRONLY : O_RDONLY)) return 3;
            }
            return poll(&output, 1, 1000) == 1 && output.revents == POLLOUT ? 0 : 4;
        }""")
    assert wasm.run(module, stdout=io.BytesIO(), stderr=io.BytesIO()) == 0


def test_a_c_program_runs_from_the_command_line(compile_c):
    module = compile_c("""#include <stdio.h>
        int main(int count, char **words) {
            double total = 0, each;
            while (scanf("%lf", &each) == 1) total += each;
            printf("%s %.2f %d\\n", words[1], total, fopen("README.md", "r") == NULL);
            return count;
        }""")
    done = emberjit("run", module, "total", input="1.5 2\n3")
    assert (done.stdout, done.returncode) == ("total 6.50 1\n", 2)


def test_the_page_ties_an_instruction_to_its_assembly(add_to_byte):
    assert emberjit("explore", add_to_byte).returncode == 0
    data = re.search(r'{"title":.*"selectedLine":\d+}', add_to_byte.with_suffix(".html").read_text())
    panes = {pane["title"]: pane["rows"] for pane in json.loads(data[0])["panes"]}
    (store,) = (row[1] for row in panes["Stack code"] if "store8" in row[0])
    assert len(panes) == 5
    assert all(any(row[1] == store for row in rows) for rows in panes.values())


def test_a_listing_shows_the_depth_before_each_instruction(tmp_path):
    choice = "local.get 0 (if (result i32) (then i32.const 1) (else i32.const 2))"
    (tmp_path / "a.wasm").write_bytes(
        wasmtime.wat2wasm(f"(func (param i32) (result i32) i32.const 7 {choice} i32.add)")
    )
    lines = CliRunner().invoke(commands, ["dis", str(tmp_path / "a.wasm")]).stdout.splitlines()[1:]
    rows = [("label" if name.endswith(":") else name, int(depth)) for _, depth, name, *_ in map(str.split, lines)]
    assert rows == [
        *[("i32.const", 0), ("local.get", 1), ("br_unless", 2), ("i32.const", 1), ("br", 2)],
        *[("label", 1), ("i32.const", 1), ("label", 2), ("i32.add", 2), ("label", 1), ("return", 1)],
    ]
