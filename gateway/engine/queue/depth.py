"""Whether a queue has room, without counting a long one for every turn that joins it."""

import time

from gateway.ports.store import Store
from gateway.protocol.records import Key

_SHORT = 1000  # turns, which are counted in less time than a commit takes
_THRIFT = 20  # a count stands for this many times as long as it took


class Depth:
    """Exact within a process. Others' turns are seen a moment late, so together they can overfill a queue a little."""

    def __init__(self, store: Store, tenant: str) -> None:
        self._store = store
        self._tenant = tenant
        self._turns = 0
        self._good_until = 0.0
        self._joining: set[Key] = set()  # admitted, and perhaps not yet committed

    async def refresh(self, most: int) -> None:
        if self._turns < _SHORT or time.monotonic() > self._good_until:
            self._joining &= self._store.pending()
            began = time.monotonic()
            self._turns = await self._store.queue_depth(self._tenant, most, [key.task_id for key in self._joining])
            self._good_until = began + _THRIFT * (time.monotonic() - began)

    def admit(self, key: Key, most: int) -> bool:
        if fits := self._turns < most:
            self._turns += 1
            self._joining.add(key)
        return fits
