"""The wire format of the Debug Adapter Protocol: JSON objects, each after a header that gives its length."""

import itertools
import json
import threading
from typing import IO, Any, Final

from emberkit.errors import EmberError

Message = dict[str, Any]

_LONGEST_MESSAGE: Final = 16 << 20
_LONGEST_HEADER: Final = 1024


class ProtocolError(EmberError):
    """The client has sent something that is not a message."""


class Channel:
    """Reads requests, and writes responses and events. Any thread may write."""

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self._source = source
        self._sink = sink
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def read(self) -> Message | None:
        """Returns the next request, or None at the end of the input."""
        length = b""
        while header := self._source.readline(_LONGEST_HEADER).strip():
            name, _, value = header.partition(b":")
            length = value.strip() if name.lower() == b"content-length" else length
            if not value:
                raise ProtocolError("--dap expects messages of the Debug Adapter Protocol, each with its header")
        if not length:
            return None
        if not length.isdigit() or int(length) > _LONGEST_MESSAGE:
            raise ProtocolError(f"a message's Content-Length must be a number up to {_LONGEST_MESSAGE:,}")
        try:
            request = json.loads(self._source.read(int(length)))
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"a message is not JSON: {error}") from None
        if not (isinstance(request, dict) and type(request.get("command")) is str and type(request.get("seq")) is int):
            raise ProtocolError("a request needs a command and a seq")
        return request

    def respond(self, request: Message, body: Message | None = None, failure: str | None = None) -> None:
        """Answers a request, or says why it has failed."""
        response = {"type": "response", "request_seq": request["seq"], "command": request["command"]}
        self._write(
            response | {"success": failure is None, "body": body or {}} | ({"message": failure} if failure else {})
        )

    def announce(self, event: str, **body: Any) -> None:
        """Sends an event."""
        self._write({"type": "event", "event": event, "body": body})

    def _write(self, message: Message) -> None:
        with self._lock:
            data = json.dumps({"seq": next(self._numbers), **message}).encode()
            self._sink.write(b"Content-Length: %d\r\n\r\n%s" % (len(data), data))
            self._sink.flush()


class OutputEvents:
    """A text stream that sends what it is given to the client's console."""

    def __init__(self, channel: Channel, category: str) -> None:
        self._channel = channel
        self._category = category

    def write(self, text: str) -> None:
        if text:
            self._channel.announce("output", category=self._category, output=text)

    def flush(self) -> None:
        """Does nothing, since nothing is held back."""
