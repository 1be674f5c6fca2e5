"""Finds again the exposed objects of a snapshot, which never gets a right that the restoring host has not given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from emberjit.abi.bridge import MAY_CALL, MAY_READ, MAY_WRITE
from emberjit.errors import ConversionError
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import HostObject
from emberjit.snapshots.bindings import Bindings


class SavedObject(NamedTuple):
    """What a snapshot says of an exposed object."""

    path: str
    """How it came in."""
    key: str | None
    rights: Mapping[str, int]


def _keyed(exposed: expose, key: str) -> expose:
    return _exposing(exposed.target, dict(exposed.access.values()), key)


def _exposing(target: object, rights: Mapping[str, int], key: str) -> expose:
    lists = ([name for name in rights if rights[name] & right] for right in (MAY_READ, MAY_WRITE, MAY_CALL))
    read, write, call = lists
    return expose(target, read=read, write=write, call=call, key=key)


def find_object(saved: SavedObject, bindings: Bindings, objects: Mapping[str, Any]) -> HostObject:
    """Finds an object by its key, in `objects` or among the inputs, or else by its path in the inputs."""
    if saved.key is None:
        given, trail = bindings.at(saved.path)
        if not isinstance(given, expose):
            reason = "the snapshot needs this object in the inputs, under this name, as emberjit.expose(...)"
            raise ConversionError(reason, saved.path)
        return HostObject(given, trail)
    place = f"objects[{saved.key!r}]"
    if saved.key not in objects:
        if host := bindings.keyed.get(saved.key):
            return host
        raise ConversionError("the snapshot needs this object: pass it to restore in `objects`", place)
    trail = bindings.at(saved.path)[1]
    if isinstance(exposed := bindings.converted(objects[saved.key], place), expose):
        return HostObject(_keyed(exposed, saved.key), trail)
    if hidden := next((name for name in saved.rights if name.startswith("_")), None):
        reason = f"the snapshot asks for the private name {hidden!r}, which only an emberjit.expose(...) here can grant"
        raise ConversionError(reason, place)
    return HostObject(_exposing(objects[saved.key], saved.rights, saved.key), trail)
