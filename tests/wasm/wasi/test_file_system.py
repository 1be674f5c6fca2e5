"""The file system in memory: what it holds, and what it costs."""

import os
import random
import tracemalloc

import pytest

from emberjit import LimitExceeded, wasm

LINEAR = 2 << 16


def test_files_go_in_and_come_out(new_guest):
    guest = new_guest({"/in/a.txt": b"text", "tmp": {"deep": {}, "b": bytearray(b"b")}})
    assert guest.load("in/a.txt") == b"text"
    assert guest.store("tmp/deep/out", b"made") is None
    guest.write(guest.open("in/a.txt", "a"), b" more")
    assert guest.files == {"/in/a.txt": b"text more", "/tmp/b": b"b", "/tmp/deep/out": b"made"}
    guest.files["/late"] = b"late"
    del guest.files["tmp/b"]
    assert (guest.load("late"), guest.load("tmp/b")) == (b"late", "NOENT")
    assert [path in guest.files for path in ("/in", "/absent", "/../late", 7, "late")] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"files": {"/a": "text"}}, TypeError, "/a must be bytes, a pathlib.Path or a mapping, not str"),
        ({"files": {"/../a": b""}}, ValueError, "no path for a module"),
        ({"files": {"/a": b"", "/a/b": b""}}, NotADirectoryError, "/a/b"),
        ({"files": {"/": b""}}, IsADirectoryError, "a folder at this path"),
        ({"files": ["/a"]}, TypeError, "files is a mapping"),
        ({"arguments": "tool"}, TypeError, "a list of strings"),
        ({"arguments": ["a\0b"]}, ValueError, "NUL"),
        ({"env": {"A=B": "c"}}, ValueError, "cannot be empty or hold '='"),
        ({"env": {"A": 1}}, TypeError, r"env\['A'\] must be a string"),
        ({"stdout": "out.txt"}, TypeError, "stdout is a stream"),
    ],
)
def test_bad_options_are_named(options, error, words):
    with pytest.raises(error, match=words):
        wasm.Wasi(**options)


def test_changes_to_the_tree_agree_with_the_hosts_own(new_guest, tmp_path):
    guest, chance = new_guest(), random.Random(1)
    empty = guest.instance.usage.memory
    actions = {
        "path_create_directory": (os.mkdir, lambda path, _: guest("path_create_directory", 3, path)),
        "path_remove_directory": (os.rmdir, lambda path, _: guest("path_remove_directory", 3, path)),
        "path_unlink_file": (os.unlink, lambda path, _: guest("path_unlink_file", 3, path)),
        "store": (lambda path: path.write_bytes(b"%d" % step), lambda path, _: guest.store(path, b"%d" % step)),
        "rename": (lambda path: path.rename(tmp_path / other), lambda path, to: guest("path_rename", 3, path, 3, to)),
        "link": (lambda path: os.link(path, tmp_path / other), lambda path, to: guest("path_link", 3, 0, path, 3, to)),
    }
    for step in range(1500):
        path, other = ("/".join(chance.choices("abc", k=chance.randint(1, 3))) for _ in range(2))
        theirs, ours = actions[name := chance.choice(list(actions))]
        try:
            theirs(tmp_path / path)
            has_failed = False
        except OSError:
            has_failed = True
        assert bool(ours(path, other)) == has_failed, (step, name, path, other)
    left = sorted((str(each.relative_to(tmp_path)) for each in tmp_path.rglob("*")), reverse=True)
    assert guest.files == {f"/{each}": (tmp_path / each).read_bytes() for each in left if (tmp_path / each).is_file()}
    for each in left:
        assert guest("path_unlink_file" if (tmp_path / each).is_file() else "path_remove_directory", 3, each) is None
    assert guest.instance.usage.memory == empty == LINEAR


def test_a_hole_reads_as_zeros(new_guest):
    guest = new_guest()
    file = guest.open("sparse", "w")
    assert guest.seek(file, 100_000) == 100_000
    guest.write(file, b"")
    assert guest.files["/sparse"] == b""
    guest.write(file, b"end")
    assert guest.files["/sparse"] == bytes(100_000) + b"end"
    assert (guest.seek(file, -4, 2), guest.read(file), guest.seek(file, -1)) == (99_999, b"\0end", "INVAL")


GROWTHS = {
    "a far write": lambda guest, file, _: (guest.seek(file, 1 << 62), guest.write(file, b"x")),
    "allocating": lambda guest, file, _: guest("fd_allocate", file, 1 << 40, 1),
    "a new size": lambda guest, file, _: guest("fd_filestat_set_size", file, 1 << 40),
    "appends": lambda guest, file, _: guest.write(file, bytes(1000)),
    "descriptors": lambda guest, *_: guest.open("file"),
    "files": lambda guest, _, name: guest.store(name, b""),
    "folders": lambda guest, _, name: guest("path_create_directory", 3, name),
    "hard links": lambda guest, _, name: guest("path_link", 3, 0, "file", 3, name),
    "symbolic links": lambda guest, _, name: guest("path_symlink", "t" * 2000, 3, name),
    "listings": lambda guest, *_: next(guest.names(".")),
    "nameless files": lambda guest, _, name: (
        guest.write(guest.open(name, "w"), bytes(5000)),
        guest("path_unlink_file", 3, name),
    ),
}


@pytest.mark.parametrize("growth", GROWTHS)
def test_all_growth_counts_against_memory(growth, new_guest):
    room = 200_000
    guest = new_guest(memory=LINEAR + room)
    file = guest.open("file", "w")
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="memory limit"):
            for number in range(2000):
                GROWTHS[growth](guest, file, str(number))
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken < 1.5 * room
    assert guest.instance.usage.memory <= LINEAR + room


def test_sizes_past_any_file_are_errors(new_guest):
    guest = new_guest()
    file = guest.open("file", "w")
    assert guest("fd_allocate", file, -1, -1) == guest("fd_filestat_set_size", file, -1) == "FBIG"
    assert guest.open("a" * 256, "w") == guest.open("a/" * 3000) == "NAMETOOLONG"


def test_a_removed_file_is_counted_until_it_is_closed(new_guest):
    guest = new_guest({"/big": bytes(50_000)})
    file = guest.open("big")
    guest("path_unlink_file", 3, "big")
    assert guest.instance.usage.memory > LINEAR + 50_000
    assert len(guest.read(file)) == 50_000
    guest("fd_close", file)
    assert guest.instance.usage.memory == LINEAR


def test_each_instance_counts_the_files_that_it_shares(new_guest):
    first = new_guest()
    first.write(first.open("kept", "w"), bytes(10_000))
    first.write(first.open("gone", "w"), bytes(50_000))
    first("path_unlink_file", 3, "gone")
    wasi = first.wasi
    with pytest.raises(LimitExceeded, match="files do not fit: memory limit"):
        new_guest(wasi=wasi, memory=LINEAR + 20_000)
    del first
    assert new_guest(wasi=wasi, memory=LINEAR + 20_000).load("kept") == bytes(10_000)


def test_fuel_follows_the_work(new_guest):
    def fuel(action):
        guest = new_guest({"/a/b/c/d": bytes(40_000), "/many": {str(name): b"" for name in range(1000)}})
        action(guest)
        return guest.instance.usage.fuel

    assert fuel(lambda guest: guest.load("a/b/c/d")) > 10_000
    assert fuel(lambda guest: guest("fd_allocate", guest.open("new", "w"), 0, 400_000)) > 100_000
    assert fuel(lambda guest: guest.stat("a/../" * 500)) > 50_000
    assert fuel(lambda guest: next(guest.names("many", room=64))) > 50_000
    assert fuel(lambda guest: [*guest.names("many", room=64)]) < 1000  # Later calls do not list the folder again.


def test_removing_while_listing_skips_nothing(new_guest):
    guest = new_guest({"/many": {str(name): b"" for name in range(300)}})
    for name in guest.names("many", room=100):
        assert guest("path_unlink_file", 3, f"many/{name}") is None
    assert guest("path_remove_directory", 3, "many") is None


def test_a_removed_folder_takes_no_new_names(new_guest):
    guest = new_guest({"/gone": {}})
    folder = guest.open("gone", "d")
    guest("path_remove_directory", 3, "gone")
    assert guest.open("new", "w", folder) == "NOENT"


def test_the_older_version_has_its_own_layouts(new_guest):
    guest = new_guest({"/file": b"0123456789"}, "wasi_unstable")
    file = guest.open("file")
    assert [guest.seek(file, 3, 2), guest.seek(file, 1, 0), guest.seek(file, -1, 1)] == [3, 4, 9]
    assert guest.stat("file", "<QQB3xIQ")[2:] == (4, 1, 10)
    assert guest.poll((0, 99, 1, 10**12, 0), (0, 99, 1, 1000, 0), form="<QB7xI4xI4xQ8xH6x") == [1]


def test_any_numbers_give_an_error_or_a_limit(new_guest, tmp_path):
    (tmp_path / "f").write_bytes(b"host")
    chance = random.Random(2)
    guest = new_guest({"/f": b"data", "/d": {"f": b""}, "/h": tmp_path}, memory=1 << 20, seconds=0.05, output=0)
    opened = [guest.open(*each) for each in (("f", "+"), ("d", "d"), ("h", "d"), ("h/f", "r"))]
    assert opened == [4, 5, 6, 7]
    calls = {name: call for name, call in guest.instance.exports.items() if name not in ("proc_exit", "fd_close")}
    for _ in range(4000):
        call = calls[chance.choice(list(calls))]
        guest.memory[:16] = b"f/.d/..h/f\0\0\2\0\0\0"
        numbers = [
            chance.choice([*range(12), 0, 1, 3, -1, LINEAR, (1 << int(kind[1:]) - 1) - 1]) for kind in call.type[0]
        ]
        try:
            assert 0 <= call(*numbers) <= 76
        except LimitExceeded as error:
            assert error.kind in ("memory", "output", "seconds")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"f": b"host"}
