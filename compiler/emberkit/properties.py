"""A cached property that takes no lock."""

import functools
from typing import TYPE_CHECKING, Any


class _CachedProperty(functools.cached_property[Any]):
    """Caches without a lock. Python 3.11's has one for all instances, which a fork's child can find held for ever."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:
    cached_property = _CachedProperty
