"""The default number of threads heeds a control group's CPU quota."""

import os
import threading

import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands
from emberkit.worker import cores as processors


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Stands in for the kernel's files, on a machine with 64 processors."""

    def make(membership, system, root, files):
        (tmp_path / "cgroup").write_text(f"9:memory:/elsewhere\n{membership}\n")
        mounts = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {tmp_path}/my\\040groups rw shared:1 - {system}\n"
        (tmp_path / "mountinfo").write_text(mounts)
        for name, text in files.items():
            (file := tmp_path / "my groups" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}\n")

    monkeypatch.setattr(processors, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    return make


V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    "membership, system, root, files, expected",
    [
        ("0::/", V2, "/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", V2, "/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", V2, "/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", V2, "/", {"cpu.max": "max 100000"}, 64),
        ("0::/", V2, "/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", V2, "/", {}, 64),
        ("0::/pod/job", V2, "/", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "500000 100000"}, 3),
        ("0::/../outside", V2, "/", {"cpu.max": "200000 100000"}, 2),
        ("4:cpu,cpuacct:/docker/a", V1, "/docker/a", version_1(".", 400_000), 4),
        ("4:cpu,cpuacct:/job", V1, "/", version_1(".", -1) | version_1("job", 150_000), 2),
        ("4:cpu,cpuacct:/", V1, "/", version_1(".", -1), 64),
        ("4:cpuset:/", "cgroup cgroup rw,cpuset", "/", version_1(".", 100_000), 64),
    ],
)
def test_quotas(container, membership, system, root, files, expected):
    container(membership, system, root, files)
    assert processors.usable_processors() == expected


def test_a_system_without_control_groups(container):
    assert processors.usable_processors() == 64


def test_every_default_heeds_the_quota(container, monkeypatch, tmp_path):
    container("0::/", V2, "/", {"cpu.max": "200000 100000"})
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread.name), start(thread)))
    (script := tmp_path / "script.lua").write_text("return 1")
    ej.batch("return x", {"x": range(100_000)})
    ej.score(["return tonumber(x)"] * 9, {"x": [1]}, [1])
    assert CliRunner().invoke(commands, ["batch", *[str(script)] * 9]).exit_code == 0
    assert started.count("emberjit batch") == 3
