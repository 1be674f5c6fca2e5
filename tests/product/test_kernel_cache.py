"""A real build is slow, so most of these tests run a stand-in for the builder."""

import concurrent.futures
import os
import shutil
import tempfile
import time

import pytest

import emberjit as ej
from emberjit.abi.recipes import CORE
from emberkit import cache
from emberkit.bundles import Bundle, file_name, find_bundle
from emberkit.folders import cache_folders

BUILT = Bundle([b"built"], (), ())
PLANTED = Bundle([b"planted"], (), ())
SAVE = f"{BUILT!r}.save(Path(sys.argv[1]))"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERJIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


@pytest.fixture
def use_builder(tmp_path, monkeypatch, folder):
    """The stand-in is found only through this process's `sys.path`."""

    def use(body):
        header = "import os, sys\nfrom pathlib import Path\nfrom emberkit.bundles import Bundle\n"
        (tmp_path / "stand_in.py").write_text(header + body)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr("emberkit.bundles.BUILDER", "stand_in")
    use(SAVE)
    return use


def test_racers_build_once_in_a_private_folder(use_builder, folder, capsys):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: find_bundle(CORE), range(4))) == [BUILT] * 4
    assert capsys.readouterr().err.count("building the kernels") == 1
    assert folder.stat().st_mode & 0o777 == 0o700
    assert find_bundle(CORE) == BUILT
    assert capsys.readouterr().err == ""


def test_the_package_comes_before_the_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PREBUILT", tmp_path)
    PLANTED.save(tmp_path / file_name(CORE))
    assert find_bundle(CORE) == PLANTED
    assert not folder.exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [("raise ValueError('no luck')", "(?s)status 1.*no luck"), ("os.kill(os.getpid(), 9)", "killed by signal 9")],
)
def test_a_failed_build_says_why_and_blocks_nothing(use_builder, body, message):
    use_builder(body)
    with pytest.raises(ej.BuildError, match=message):
        find_bundle(CORE)
    use_builder(SAVE)
    assert find_bundle(CORE) == BUILT


def test_the_builder_gets_none_of_the_users_settings(use_builder, tmp_path, monkeypatch):
    settings = {"NUMBA_OPT": "7", "LLVMLITE_X": "0", "PYTHONOPTIMIZE": "2", "PYTHONWARNINGS": "error"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    (tmp_path / ".numba_config.yaml").write_text("disable_jit: 1")
    monkeypatch.chdir(tmp_path)
    use_builder(f"if not ({set(settings)} & set(os.environ) or os.path.exists('.numba_config.yaml')): {SAVE}")
    assert find_bundle(CORE) == BUILT


def test_a_folder_that_others_can_write_is_never_read(use_builder, folder, capsys):
    folder.mkdir()
    folder.chmod(0o777)
    PLANTED.save(folder / file_name(CORE))
    assert find_bundle(CORE) == BUILT
    assert f"other users can write to {folder}, so using" in capsys.readouterr().err


def test_an_unusable_cache_gives_way_to_a_temporary_one(use_builder, folder, capsys):
    folder.write_text("a file is in the way")
    assert find_bundle(CORE) == find_bundle(CORE) == BUILT
    assert capsys.readouterr().err.count(f"cannot create {folder}") == 1


def test_a_link_is_no_temporary_folder(use_builder, folder, tmp_path):
    folder.write_text("a file is in the way")
    list(cache_folders())[-1].symlink_to(tmp_path)
    with pytest.raises(ej.BuildError, match="Set EMBERJIT_CACHE"):
        find_bundle(CORE)


def test_a_build_prunes_only_old_files_of_its_own(use_builder, folder):
    folder.mkdir(mode=0o700)
    old, recent, foreign = (folder / name for name in (f"kernels-{'0' * 24}.bundle", f"a.b-{'1' * 24}.o", "main.o"))
    last_year = time.time() - 365 * 24 * 3600
    for path in (old, recent, foreign):
        path.touch()
    for path in (old, foreign):
        os.utime(path, (last_year, last_year))
    find_bundle(CORE)
    assert [path.exists() for path in (old, recent, foreign)] == [False, True, True]


def test_the_real_builder_replaces_a_damaged_bundle_and_object(tmp_path, monkeypatch):
    expected, folder = find_bundle(CORE), tmp_path / "cache"
    folder.mkdir(mode=0o700)
    for warm in cache_folders():
        for path in warm.glob("*.o"):
            shutil.copy(path, folder)
    for path in (folder / file_name(CORE), *folder.glob("emberjit.kernels.calls.finalizers-*.o")):
        path.write_bytes(b"damaged" * 10)
    monkeypatch.setenv("EMBERJIT_CACHE", str(folder))
    monkeypatch.setattr(cache, "PREBUILT", tmp_path / "absent")
    rebuilt = find_bundle(CORE)
    assert (len(rebuilt.objects), rebuilt.exports) == (len(expected.objects), expected.exports)
