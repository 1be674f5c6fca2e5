"""Jobs: kernels that recurse, pause, fail and allocate in a workspace of their own."""

import os
import sys
import threading

import pytest

from emberc.recipes import COMPILER
from emberkit.bundles import Recipe
from emberkit.workspace import jobs
from emberkit.workspace.jobs import Job, JobFailed, OutOfRoom, finish
from emberkit.workspace.layout import STACK_BYTES, Workspace

SOURCE = """
from typing import cast

from emberkit.structs import Bytes, inline as in_place
from emberkit.toolkit.functions import kernel
from emberkit.workspace.kernels.containers import extend, intern_text, take
from emberkit.workspace.kernels.running import clear_state, fail, spend
from emberkit.workspace.layout import Interner, Vector, Workspace

class Numbering(Workspace):
    words: Interner = in_place()
    numbers: Vector = in_place()

@kernel
def number_words(space: Numbering) -> None:
    clear_state(space, Numbering.SIZE)
    take(space, space.option)
    start = 0
    for at in range(space.input_size + 1):
        spend(space, 1)
        if space.input[at] == 33:
            fail(space, "loud", at, 0, 0)
        if space.input[at] <= 32:
            number = intern_text(space, space.words, space.input + start, at - start)
            cast(Bytes, extend(space, space.numbers, 1, 1))[0] = number
            start = at + 1
    space.output, space.output_size = space.numbers.items, space.numbers.count

@kernel
def descend(space: Workspace, depth: int) -> None:
    if depth == 0:
        fail(space, "bottom", 0, 0, 0)
    spend(space, 100)
    descend(space, depth - 1)
    space.option += depth

@kernel
def recurse(space: Workspace) -> None:
    descend(space, space.option)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    (folder / "trial_jobs.py").write_text(SOURCE)
    sys.path.append(str(folder))
    yield lambda kernel, **hints: Job(Recipe(("trial_jobs",), (str(folder),), (COMPILER,)), kernel, **hints)
    sys.path.remove(str(folder))


def test_texts_are_numbered_by_first_appearance(job):
    words = [b"a-rather-long-word-%d" % (number % 200) for number in range(20_000)]
    steps, pauses = job("number_words").steps(b" ".join(words)), []
    assert finish(steps, lambda: pauses.append(1)) == bytes(range(200)) * 100
    assert len(pauses) > 5


def test_two_jobs_take_turns(job):
    first, second = (job("number_words").steps(text * 50_000 + b"z") for text in (b"a ", b"a b "))
    next(first), next(second)
    assert (finish(first), finish(second)) == (b"\0" * 50_000 + b"\1", b"\0\1" * 50_000 + b"\2")


def test_a_failure_has_its_message_and_details(job):
    with pytest.raises(JobFailed) as caught:
        finish(job("number_words").steps(b"a b!"))
    assert (caught.value.message, caught.value.details[0]) == ("loud", 3)


def test_a_failure_has_no_detail_of_an_earlier_job(job):
    space = jobs.borrow_workspace()
    Workspace(space._view, STACK_BYTES).details[3] = 7
    space.release()
    with pytest.raises(JobFailed) as caught:
        finish(job("number_words").steps(b"a b!"))
    assert caught.value.details == [3, 0, 0, 0]


def test_no_workspace_is_made_without_its_guard_page(monkeypatch):
    monkeypatch.setattr(jobs._C, "mprotect", lambda *_: -1)
    with pytest.raises(MemoryError, match="guard page"):
        jobs.HostWorkspace(1 << 20)


def test_a_job_gets_the_room_that_it_needs_and_no_more_than_it_may(job):
    assert finish(job("number_words").steps(b"a b a", option=100 << 20)) == b"\0\1\0"
    with pytest.raises(OutOfRoom):
        finish(job("number_words").steps(b"a b a", option=100 << 20, most_bytes=50 << 20))


def test_a_job_recurses_deeper_than_its_thread_could(job):
    def work():
        with pytest.raises(JobFailed) as caught:
            finish(job("recurse").steps(b"", option=10_000))
        messages.append(caught.value.message)

    messages = []
    finish(job("number_words").steps(b""))
    usual = threading.stack_size(128 << 10)
    try:
        (thread := threading.Thread(target=work)).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert messages == ["bottom"]


@pytest.fixture
def reserved(monkeypatch):
    """Lists the sizes of new mappings, on a system that refuses any over 700 MB."""
    sizes, reserve = [], jobs.reserve
    monkeypatch.setattr(
        jobs, "reserve", lambda size: reserve(1 << 60 if size > 700 << 20 else sizes.append(size) or size)
    )
    jobs._IDLE.clear()
    return sizes


@pytest.mark.parametrize("expansion", [24 << 20, 1 << 30])
def test_a_size_hint_spares_a_second_start_even_if_it_is_refused(job, reserved, expansion):
    assert finish(job("number_words", expansion=expansion).steps(b"a b a", option=100 << 20)) == b"\0\1\0"
    assert len(reserved) == 2  # The trial of the room to spare, and one workspace.


def test_refused_address_space_is_named(job, reserved):
    with pytest.raises(MemoryError, match="bytes of address space"):
        finish(job("number_words").steps(b"a", option=800 << 20))


def test_a_large_output_is_copied_whole(job):
    assert finish(job("number_words").steps(b"a b " * 1_500_000 + b"c")) == b"\0\1" * 1_500_000 + b"\2"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_paused_job_goes_on_in_both_processes_after_a_fork(job):
    steps = job("number_words").steps(b"a b " * 50_000 + b"c")
    next(steps)
    expected = b"\0\1" * 50_000 + b"\2"
    if not (child := os.fork()):
        try:
            os._exit(finish(steps) != expected)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert finish(steps) == expected
