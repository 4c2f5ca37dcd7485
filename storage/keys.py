"""The sealed keys that replicas share."""

from msgspec import Struct
from sqlalchemy import ARRAY, Float, Text, any_, bindparam, cast, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from storage.pool import Pool, Query
from storage.schema import signing_keys as keys

_AGE = cast(func.extract("epoch", func.now() - keys.c.created_at), Float)
_READ = Query(select(keys.c.kid, keys.c.sealed, _AGE).order_by(keys.c.kid))
_ADD = Query(insert(keys).values(kid=bindparam("name"), sealed=bindparam("value")).on_conflict_do_nothing())
_RESEAL = Query(update(keys).where(keys.c.kid == bindparam("name")).values(sealed=bindparam("value")))
_DELETE = Query(delete(keys).where(keys.c.kid == any_(bindparam("names", type_=ARRAY(Text)))))


class KeyRow(Struct, frozen=True):
    name: str
    sealed: bytes
    age: float  # seconds by the database's clock, on which all replicas agree


class KeyTable:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def read(self) -> list[KeyRow]:
        """Every row, in order of name."""
        return [KeyRow(*row) for row in await self._pool.fetch(_READ)]

    async def add(self, name: str, sealed: bytes) -> None:
        """The first to add a name wins."""
        await self._pool.execute(_ADD, name=name, value=sealed)

    async def reseal(self, name: str, sealed: bytes) -> None:
        await self._pool.execute(_RESEAL, name=name, value=sealed)

    async def delete(self, names: list[str]) -> None:
        await self._pool.execute(_DELETE, names=names)
