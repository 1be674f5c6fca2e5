"""Carries a program and its feedback to a worker process."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, Final, cast

from emberc import Program
from emberjit.abi.feedback import ENTRY_PLANE, FEEDBACK_PLANE
from emberjit.fusion.image import Image
from emberjit.native.records import Request
from emberjit.runtime.loading.code import Code, Prepared

_KEPT_PROGRAMS: Final = 8

_program: Final = functools.lru_cache(_KEPT_PROGRAMS)(Program.from_packed)
"""A worker is asked about the same programs again and again, and need unpack each only once."""


def feedback_of(prepared: Prepared) -> memoryview:
    """Returns a view of the planes that profiling writes."""
    return prepared.data.data[FEEDBACK_PLANE * prepared.size : ENTRY_PLANE * prepared.size]


def _unpack(name: str, packed: bytes, image: bytes, feedback: bytes, is_library: bool) -> Code:
    prepared = Prepared(Image(image, packed))
    feedback_of(prepared)[:] = feedback
    return Code(prepared, name, _program(name, b"", packed), 0, is_library)


class _Parcel:
    """Comes out of `pickle` as a copy of some code, with its feedback."""

    def __init__(self, code: Code) -> None:
        self._code = code

    def __reduce__(self) -> tuple[Callable[..., Code], tuple[Any, ...]]:
        code = self._code
        prepared = code.prepared
        image = ctypes.string_at(prepared.image_address, prepared.address + prepared.size - prepared.image_address)
        return _unpack, (code.name, code.program.packed, image, bytes(feedback_of(prepared)), code.is_library)


def packed(request: Request) -> Request:
    """Returns a request in the form that pickles."""
    return request._replace(cases=[case._replace(code=cast(Code, _Parcel(case.code))) for case in request.cases])
