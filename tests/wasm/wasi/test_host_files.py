"""What a module can read of the host's files, and what saving can write."""

import os

import pytest

from emberjit import wasm


def contents(folder):
    return {str(each.relative_to(folder)): each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.fixture
def shown(tmp_path):
    """A folder with a secret beside it."""
    (tmp_path / "shown" / "sub").mkdir(parents=True)
    (tmp_path / "shown" / "sub" / "a").write_bytes(b"shown")
    (tmp_path / "shown-not").mkdir()
    for secret in ("secret", "shown-not/a"):
        (tmp_path / secret).write_bytes(b"secret")
    return tmp_path / "shown"


def test_a_folder_and_a_file_can_be_read(new_guest, shown):
    guest = new_guest({"/lib/sub/added": b"added", "/lib": shown, "/one": shown / "sub" / "a", "/lib/out": {}})
    assert [guest.load(path) for path in ("lib/sub/a", "one", "lib/sub/../../one")] == [b"shown"] * 3
    assert [*guest.names("lib/sub")] == ["a", "added"]
    assert guest.stat("lib/sub/a")[2:5] == (4, 1, 5)
    assert guest.store("lib/out/new", b"new") is None
    assert guest.files == {"/lib/sub/added": b"added", "/lib/out/new": b"new"}
    assert guest.files["/one"] == b"shown"


def test_the_root_takes_new_files_beside_those_shown_in_it(new_guest, shown):
    guest = new_guest({"/": shown})
    assert (guest.load("sub/a"), guest.store("out", b"out"), guest.store("sub/out", b"")) == (b"shown", None, "ROFS")
    assert (guest("path_rename", 3, "sub", 3, "moved"), guest.load("../secret")) == ("ROFS", "NOTCAPABLE")
    assert not (shown / "out").exists()


def test_nothing_shown_can_be_changed(new_guest, shown, tmp_path):
    before = contents(tmp_path)
    guest = new_guest({"/lib": shown, "/own": b"own", "/one": shown / "sub" / "a"})
    file = guest.open("lib/sub/a")
    errors = [
        *(guest.open(path, mode) for path in ("lib/sub/a", "one") for mode in "wa+"),
        guest.open("lib/new", "w"),
        guest("path_create_directory", 3, "lib/new"),
        guest("path_symlink", "sub", 3, "lib/new"),
        guest("path_link", 3, 0, "own", 3, "lib/new"),
        *(guest("path_unlink_file", 3, path) for path in ("lib/sub/a", "one")),
        *(guest("path_remove_directory", 3, path) for path in ("lib/sub", "lib")),
        *(guest("path_rename", 3, path, 3, "new") for path in ("lib/sub/a", "lib/sub", "lib")),
        *(guest("path_rename", 3, "own", 3, path) for path in ("lib/sub/a", "lib/new", "one")),
        guest("path_filestat_set_times", 3, 1, "lib/sub/a", 0, 0, 5),
        guest("fd_filestat_set_times", file, 0, 0, 5),
    ]
    assert set(errors) == {"ROFS"}
    assert guest("path_link", 3, 0, "lib/sub/a", 3, "new") == "XDEV"
    assert guest("path_open", 3, 1, "one", 0, -1, -1, 0, 8) is None  # It asks for whichever rights there are.
    for each in (guest.result(), file):
        assert {guest.write(each, b"x"), guest("fd_allocate", each, 0, 9), guest("fd_filestat_set_size", each, 0)} == {
            "BADF"
        }
    assert contents(tmp_path) == before


def test_no_dots_lead_out(new_guest, shown):
    guest = new_guest({"/lib": shown})
    folder = guest.open("lib", "d")
    assert {guest.load(path) for path in ("lib/../secret", "lib/sub/../../shown-not/a")} == {"NOENT"}
    assert {guest.load(path) for path in ("../secret", "lib/../../secret", str(shown / "sub/a"))} == {"NOTCAPABLE"}
    assert {guest.load(path, folder) for path in ("../secret", "sub/../..")} == {"NOTCAPABLE"}


def test_the_hosts_links_work_only_within_the_folder(new_guest, shown, tmp_path):
    inside = {"near": "sub/a", "absolute": shown / "sub" / "a", "sub/up": "../near", "around": "../shown/near"}
    outside = {"parent": "..", "out": "../secret", "far": tmp_path / "secret", "chain": "out", "like": "../shown-not"}
    for name, target in (inside | outside | {"loop": "loop", "dangling": "none"}).items():
        (shown / name).symlink_to(target)
    guest = new_guest({"/lib": shown, "/secret": b"the module's own"})
    assert {guest.load(f"lib/{name}") for name in inside} == {b"shown"}
    assert guest.readlink("lib/absolute") == b"sub/a"
    assert {guest.load(f"lib/{path}") for path in [*outside, "parent/secret", "like/a"]} == {"NOTCAPABLE"}
    assert {ask(f"lib/{name}") for name in outside for ask in (guest.readlink, guest.stat)} == {"NOTCAPABLE"}
    assert guest.stat("lib/far", follow=False)[2:5] == (7, 1, 0)
    assert (guest.load("lib/loop"), guest.load("lib/dangling")) == ("LOOP", "NOENT")


def test_the_modules_links_and_renames_lead_nowhere_new(new_guest, shown, tmp_path):
    guest = new_guest({"/deep/er/lib": shown})
    assert guest("path_symlink", str(tmp_path / "secret"), 3, "absolute") == "NOTCAPABLE"
    assert guest("path_symlink", "lib/../secret", 3, "deep/er/beside") is None
    assert guest("path_symlink", "../../secret", 3, "deep/er/up") is None
    assert guest("path_rename", 3, "deep/er", 3, "moved") is None
    assert [guest.load(f"moved/{path}") for path in ("lib/sub/a", "beside", "up")] == [b"shown", "NOENT", "NOTCAPABLE"]
    assert guest("path_rename", 3, "moved/lib/../../../secret", 3, "taken") == "NOTCAPABLE"
    assert "/moved/up" not in guest.files


def test_a_link_that_takes_the_place_of_something_open_is_not_followed(new_guest, shown, tmp_path):
    guest = new_guest({"/lib": shown})
    folder, file = guest.open("lib/sub", "d"), guest.open("lib/sub/a")
    (shown / "sub").rename(tmp_path / "old")
    (shown / "sub").symlink_to(tmp_path / "shown-not")
    assert (guest.read(file), guest.load("a", folder)) == ("STALE", "LOOP")


def test_a_fifo_cannot_keep_a_module_waiting(new_guest, shown):
    os.mkfifo(shown / "fifo")
    (shown / "link").symlink_to("fifo")
    guest = new_guest({"/lib": shown, "/one": shown / "sub" / "a"})
    assert (guest.open("lib/fifo"), guest.open("lib/link"), guest.stat("lib/fifo")[2]) == ("ACCES", "ACCES", 0)
    assert [*guest.names("lib")] == ["fifo", "link", "sub"]
    with pytest.raises(ValueError, match="neither a regular file nor a folder"):
        wasm.Wasi(files={"/fifo": shown / "fifo"})
    files = [guest.open("lib/sub/a"), guest.open("one")]
    (shown / "fifo").rename(shown / "sub" / "a")
    assert [*map(guest.read, files)] == ["STALE", "STALE"]


def test_open_files_hold_none_of_the_hosts_descriptors(new_guest, shown):
    guest = new_guest({"/lib": shown})
    os.close(lowest := os.open(shown, os.O_RDONLY))
    assert (guest.load("lib/sub/a"), next(guest.names("lib"))) == (b"shown", "sub")
    os.close(after := os.open(shown, os.O_RDONLY))
    assert after == lowest


def test_saving_copies_what_is_in_memory(new_guest, shown, tmp_path):
    guest = new_guest({"/only/lib": shown, "/a/b/file": b"data", "/empty": {}})
    guest("path_link", 3, 0, "a/b/file", 3, "twin")
    guest("path_symlink", "../secret", 3, "link")
    guest.files.save(saved := tmp_path / "new" / "saved")
    assert contents(saved) == {"a": False, "a/b": False, "a/b/file": b"data", "twin": b"data", "empty": False}
    assert (saved / "twin").samefile(saved / "a/b/file")


def test_saving_writes_through_no_link(shown, tmp_path):
    (shown / "soft").symlink_to(tmp_path / "secret")
    (shown / "hard").hardlink_to(tmp_path / "secret")
    (shown / "folder").symlink_to(tmp_path / "shown-not")
    os.mkfifo(shown / "fifo")
    files = wasm.Wasi(files={"folder": {"a": b"new"}, "soft": b"new", "hard": b"new", "fifo": b"new"}).files
    with pytest.raises(OSError, match="shown/folder"):
        files.save(shown)
    assert {(shown / name).read_bytes() for name in ("soft", "hard", "fifo")} == {b"new"}
    assert {(tmp_path / name).read_bytes() for name in ("secret", "shown-not/a")} == {b"secret"}


def test_a_tree_too_deep_to_list_is_refused(tmp_path):
    files = wasm.Wasi(files={"d/" * 2000 + "file": b"deep", "near": b"near"}).files
    for attempt in (lambda: len(files), lambda: files.save(tmp_path)):
        with pytest.raises(OSError, match="more than 100 deep"):
            attempt()
    assert (files["d/" * 2000 + "file"], (tmp_path / "near").read_bytes()) == (b"deep", b"near")
