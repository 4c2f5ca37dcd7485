"""A bounded cache whose entries each have their own end."""

from collections import OrderedDict
from collections.abc import Hashable
from time import time
from typing import Generic, TypeVar

T = TypeVar("T")


class Expiring(Generic[T]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[float, T]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] > time() else None

    def put(self, key: Hashable, value: T, until: float) -> None:
        """Keep `value` until a Unix time, or until it is the oldest entry of a full cache."""
        entries, now = self._entries, time()
        entries.pop(key, None)
        while entries and (len(entries) >= self._capacity or next(iter(entries.values()))[0] <= now):
            entries.popitem(last=False)
        entries[key] = until, value
