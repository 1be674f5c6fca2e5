"""A cached property that takes no lock."""

import functools
from typing import TYPE_CHECKING, Any


class _CachedProperty(functools.cached_property[Any]):
    """Python 3.11's own holds one lock for all instances, and the child of a fork can find it held for ever."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:
    cached_property = _CachedProperty
