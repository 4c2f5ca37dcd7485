"""The ledger of agents' addresses, which replicas share."""

from sqlalchemy import Text, bindparam, delete, select
from sqlalchemy.dialects.postgresql import insert

from storage.pool import Pool, Query
from storage.schema import endpoints

_TENANT, _NAME = bindparam("in_tenant", type_=Text), bindparam("named", type_=Text)
_ITS, _THE_ONE = endpoints.c.tenant == _TENANT, endpoints.c.name == _NAME
_ENTER = Query(insert(endpoints).values(tenant=_TENANT, name=_NAME).on_conflict_do_nothing())
_STRIKE = Query(delete(endpoints).where(_ITS, _THE_ONE))
_HOLDS = Query(select(endpoints.c.name).where(_ITS, _THE_ONE))
_ENTRIES = Query(select(endpoints.c.name).where(_ITS))


class EndpointTable:
    """Implements `Ledger`."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def enter(self, tenant: str, endpoint: str) -> None:
        await self._pool.execute(_ENTER, in_tenant=tenant, named=endpoint)

    async def strike(self, tenant: str, endpoint: str) -> None:
        await self._pool.execute(_STRIKE, in_tenant=tenant, named=endpoint)

    async def holds(self, tenant: str, endpoint: str) -> bool:
        return bool(await self._pool.fetch(_HOLDS, in_tenant=tenant, named=endpoint))

    async def entries(self, tenant: str) -> list[str]:
        return [name for (name,) in await self._pool.fetch(_ENTRIES, in_tenant=tenant)]
