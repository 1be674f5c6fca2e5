"""Output reaches a stream whole, however little the stream takes at a time."""

import io
import os
import threading

import pytest

import emberjit as ej

SOURCE = "for i = 1, 30000 do io.write(i, ' ') end"
EXPECTED = b"".join(b"%d " % number for number in range(1, 30001))


class Narrow(io.RawIOBase):
    def __init__(self, width):
        self.width, self.taken = width, bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.taken += data[: self.width]
        return min(len(data), self.width)


@pytest.mark.parametrize("wrap", [lambda raw: raw, io.TextIOWrapper], ids=["raw", "unbuffered text"])
def test_short_writes(wrap):
    ej.run(SOURCE, stdout=wrap(raw := Narrow(1000)))
    assert raw.taken == EXPECTED


def test_a_stream_that_takes_nothing_is_an_error():
    with pytest.raises(BlockingIOError, match="takes no more"):
        ej.run(SOURCE, stdout=Narrow(0))


def test_a_stream_that_does_not_count():
    class Plain(list):
        mode, write = "wb", list.append

    ej.run(SOURCE, stdout=(stream := Plain()))
    assert b"".join(stream) == EXPECTED


@pytest.fixture
def pipe():
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    with open(read_end, "rb") as reader, open(write_end, "wb", buffering=0) as writer:
        yield reader, writer


def test_a_full_pipe_is_waited_for(pipe):
    (reader, writer), received = pipe, []
    thread = threading.Thread(target=lambda: received.append(reader.read()))
    thread.start()
    with writer:
        ej.run(SOURCE, stdout=writer)
    thread.join()
    assert received == [EXPECTED]


def test_the_wait_for_a_pipe_heeds_seconds(pipe):
    with pytest.raises(ej.LimitExceeded) as caught:
        ej.run(SOURCE, stdout=pipe[1], limits=ej.Limits(seconds=0.1))
    assert caught.value.kind == "seconds"
