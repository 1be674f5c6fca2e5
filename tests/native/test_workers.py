"""Compiling happens in other processes, which the host neither waits for nor suffers from."""

import os
import select
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from observing import BLIND

import emberjit as ej
from emberjit.batches.columns import kernel
from emberkit.worker import COMPILER, Demand, Task, processes, queue
from emberkit.worker.calls import in_worker


def outcome():
    vm = ej.VM(engine=BLIND)
    return vm.run(ej.compile("return 6 * 7")), [each.reason for each in vm.tiering.refusals]


def start_python(code, **options):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)], stdout=subprocess.PIPE, text=True, **options)


def in_new_process(code, **options):
    process = start_python(code, **options)
    assert process.wait(300) == 0
    return process.stdout.read().split()


@pytest.fixture
def no_idle_workers(monkeypatch):
    COMPILER.wait()
    monkeypatch.setattr(processes, "_idle", own := [])
    yield
    for worker in own:
        worker.end()


def test_a_daemon_in_a_deleted_folder_compiles_everything_without_llvm(tmp_path):
    code = """
        import multiprocessing, os, sys, wasmtime, emberjit as ej
        from emberjit.lab import forth
        os.rmdir(os.getcwd())
        sys.setswitchinterval = None
        def work():
            vm = ej.VM(engine="native")
            module = ej.wasm.Module(wasmtime.wat2wasm('(module (func (export "f") (result i32) i32.const 42))'))
            print(vm.run("return 6 * 7"), module.instantiate(engine="native").exports["f"](), forth.run("40 2 +")[0])
            print(len(vm.tiering.compilations), len(module.code_for("native").compiled))
            print(*sys.modules.keys() & {"llvmlite", "emberjit.native.planner", "emberc.ir"}, flush=True)
        daemon = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        daemon.start()
        daemon.join()"""
    assert in_new_process(code, cwd=tmp_path) == ["42", "42", "42", "1", "1"]


def test_neither_fork_nor_exit_waits_for_a_hook():
    code = """
        import os, threading, emberjit as ej
        entered = threading.Event()
        class Stuck(ej.TierPolicy):
            def should_compile(self, candidate):
                entered.set()
                threading.Event().wait()
        ej.run("for i = 1, 100000 do end", engine=Stuck(threshold=0, sample_fuel=5000, profile_fuel=2000))
        assert entered.wait(60)
        print(os.wait()[1] if os.fork() else "child", flush=True)"""
    assert in_new_process(code) == ["child", "0"]


def test_a_busy_worker_ends_with_a_parent_that_is_killed():
    parent = start_python("""
        from emberkit.worker.calls import in_worker
        from emberkit.worker.channel import Channel
        worker, receive = in_worker("os.getpid"), Channel.receive
        Channel.receive = lambda channel: print(worker, flush=True) or receive(channel)
        in_worker("time.sleep", 600)""")
    worker = os.pidfd_open(int(parent.stdout.readline()))
    parent.kill()
    parent.communicate()
    assert select.select([worker], [], [], 60)[0]
    os.close(worker)


def test_a_worker_has_limits_on_time_and_memory(no_idle_workers, monkeypatch):
    with pytest.raises(MemoryError):
        in_worker("builtins.bytearray", processes.MOST_BYTES)
    monkeypatch.setattr(processes, "MOST_SECONDS", 0.05)
    with pytest.raises(ej.BuildError, match=r"compiling took more than 0\.05 s"):
        in_worker("builtins.sum", range(1 << 60))


def test_a_worker_is_kept_and_is_replaced_if_it_has_gone(no_idle_workers):
    first = in_worker("os.getpid")
    assert in_worker("os.getpid") == first != os.getpid()
    os.kill(first, signal.SIGKILL)
    os.waitpid(first, 0)
    assert in_worker("os.getpid") != first


def test_code_is_interpreted_if_its_worker_dies(no_idle_workers, monkeypatch):
    call = processes.call
    monkeypatch.setattr(processes, "call", lambda *_: call("signal.raise_signal", signal.SIGKILL))
    assert outcome() == (42, ["the compiler's process was killed by signal 9"])


@pytest.mark.parametrize(
    ("executable", "reason"),
    [("", "no Python to run"), ("/no/such/python", "No such file"), ("/bin/false", "ended with status 1")],
)
def test_code_is_interpreted_if_no_worker_starts(no_idle_workers, monkeypatch, executable, reason):
    ej.run("return 1")
    open_files = os.listdir("/dev/fd")
    monkeypatch.setattr(sys, "executable", executable)
    result, (refusal,) = outcome()
    assert result == 42 and reason in refusal
    assert os.listdir("/dev/fd") == open_files


def test_a_batch_runs_by_rows_if_no_worker_can_make_the_column_kernel(no_idle_workers, monkeypatch):
    ej.batch("return x", {"x": [1]}, path="rows")
    monkeypatch.setattr(kernel, "_kernel_for", kernel.ColumnKernel)
    monkeypatch.setattr(kernel, "find_or_make", lambda file, make: make())
    monkeypatch.setattr(sys, "executable", "")
    result = ej.batch("return x * 2", {"x": np.arange(50_000)})
    assert result.values[21] == 42 and "no Python to run" in result.paths[0].reason


def test_a_worker_of_another_build_makes_no_code(monkeypatch):
    monkeypatch.setattr("emberjit.native.compiling.file_name", lambda recipe: "kernels-of-yesterday.bundle")
    assert outcome() == (42, ["emberjit's files have changed since this process imported them"])


class Queue:
    """A compiler with one usual worker, and tasks that last until the test ends them."""

    def __init__(self):
        self.compiler = queue.Compiler()
        self.may_end = threading.Event()
        self.order = []

    def submit(self, name, worth, is_running=True):
        demand, has_begun = Demand(), threading.Event()
        if is_running:
            demand.level = lambda now: 1.0

        def run():
            self.order.append(name)
            has_begun.set()
            self.may_end.wait(60)

        self.compiler.submit(Task(demand, run, self.order.append, worth))
        return has_begun

    def finish(self):
        self.may_end.set()
        self.compiler.wait()
        return self.order


@pytest.fixture
def tasks(monkeypatch):
    monkeypatch.setattr(queue, "usual_workers", lambda: 1)
    return Queue()


def test_running_code_goes_before_the_backlog_and_small_before_large(tasks, monkeypatch):
    monkeypatch.setattr(queue, "LONG_TASK_SECONDS", 600)
    assert tasks.submit("first", 1).wait(60)
    tasks.submit("ended", 1, is_running=False)
    tasks.submit("large", 1e-4)
    tasks.submit("small", 1e-2)
    assert tasks.finish() == ["first", "small", "large", "ended"]


def test_a_small_loop_gets_past_any_number_of_huge_functions(tasks, monkeypatch):
    monkeypatch.setattr(queue, "LONG_TASK_SECONDS", 0)
    assert tasks.submit("huge", 1e-5).wait(60)
    assert tasks.submit("hotter", 2e-5).wait(60)
    tasks.submit("hottest", 3e-5)
    assert tasks.submit("small", 1e-2).wait(60)
    assert tasks.finish() == ["huge", "hotter", "small", "hottest"]


def test_a_script_that_waits_on_credit_lends_its_core(monkeypatch):
    monkeypatch.setattr(queue, "usable_processors", lambda: 2)
    monkeypatch.setattr(queue, "LONG_TASK_SECONDS", 600)
    compiler, demand, both_running = queue.Compiler(), Demand(), threading.Barrier(2, timeout=60)
    demand.credit = 600
    compiler.submit(*(Task(demand, both_running.wait, print) for _ in range(2)))
    compiler.wait_on_credit(demand, lambda: None)
    assert not both_running.broken


def test_demand_falls_away_when_a_program_ends():
    ended, running = Demand(), Demand()
    for millisecond in range(1000):
        ended.renew(millisecond / 1000)
    running.renew(1.5)
    assert ended.level(1.0) > 10 and ended.level(1.5) < running.level(1.5) / 100
