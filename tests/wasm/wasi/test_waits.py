"""Sleeping, and waiting for the standard streams."""

import os
import signal
import threading
import time

import pytest

from emberjit import LimitExceeded

CLOCK, READ = 0, 1
HOUR = 3600 * 10**9
WAITS = {
    "sleep": lambda guest: guest.poll((CLOCK, 1, HOUR, 0)),
    "the longest sleep": lambda guest: guest.poll((CLOCK, 0, 2**64 - 1, 1)),
    "read": lambda guest: guest.read(0),
    "poll": lambda guest: guest.poll((READ, 0, 0, 0), (CLOCK, 1, HOUR, 0)),
}


@pytest.fixture(params=[0, -1], ids=["raw", "buffered"])
def pipe(request):
    reading, writing = os.pipe()
    with open(reading, "rb", request.param) as source, open(writing, "wb", request.param) as sink:
        yield source, sink


def test_a_sleep_lasts_until_its_first_clock_and_takes_no_more_fuel(new_guest):
    guest = new_guest()
    end = time.monotonic_ns() + 20_000_000
    assert guest.poll((CLOCK, 1, HOUR, 0), (CLOCK, 1, end, 1)) == [1]
    assert time.monotonic_ns() >= end
    fuel = guest.instance.usage.fuel
    assert (guest.poll((CLOCK, 1, 0, 0), (CLOCK, 1, 0, 0)), guest.instance.usage.fuel) == ([0, 1], fuel)


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_ends_at_the_deadline(wait, new_guest, pipe):
    with pytest.raises(LimitExceeded, match="seconds limit"):
        WAITS[wait](new_guest(stdin=pipe[0], seconds=0.02))
    assert os.get_blocking(pipe[0].fileno())


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_ends_at_ctrl_c(wait, new_guest, pipe):
    guest = new_guest(stdin=pipe[0])
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        WAITS[wait](guest)


def test_fuel_bounds_sleep_if_nothing_else_does(new_guest, monkeypatch):
    monkeypatch.setattr("emberjit.wasm.wasi.waiting._FREE_SECONDS", 0)
    with pytest.raises(LimitExceeded, match="slept for longer than its fuel allows"):
        WAITS["sleep"](new_guest(fuel=10_000))
    assert new_guest(fuel=10_000, seconds=3600).poll((CLOCK, 1, 10**7, 0)) == [0]


def test_input_is_ready_once_it_has_come_even_into_pythons_buffer(new_guest, pipe):
    source, sink = pipe
    guest = new_guest(stdin=source, seconds=30)
    assert guest.poll((READ, 0, 0, 0), (CLOCK, 1, 1000, 0)) == [1]
    os.write(sink.fileno(), b"first\nrest")
    assert source.readline() == b"first\n"
    assert (WAITS["poll"](guest), guest.read(0, 2), guest.read(0)) == ([0], b"re", b"st")
    sink.close()
    assert (WAITS["poll"](guest), guest.read(0)) == ([0], b"")


def test_a_write_to_a_full_pipe_ends_at_the_deadline(new_guest, pipe):
    guest = new_guest(stdout=pipe[1], seconds=0.02)
    with pytest.raises(LimitExceeded, match="seconds limit"):
        for _ in range(100):
            guest.write(1, bytes(50_000))
