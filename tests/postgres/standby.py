"""A primary with a synchronous standby, each behind a relay that can go silent."""

from contextlib import ExitStack
from typing import Self
from urllib.parse import urlsplit

from tests.durability.relay import Relay
from tests.harness import Postgres, sql, wait_until


class Standby(Postgres):
    def __init__(self, primary: Postgres, *, durable: bool) -> None:
        super().__init__(durable=durable, settings={"wal_retrieve_retry_interval": "100ms"})
        self._source = primary.dsn()

    def _create(self) -> None:
        self._cluster.mkdir(mode=0o700)
        self._account.take(self._cluster)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname", self._source]
        copied, output = self._account.run([self.programs / "pg_basebackup", "--pgdata", self._cluster, *options])
        assert copied, output


class ReplicatedPostgres:
    """`dsn` names both hosts of one migrated database."""

    def __init__(self, *, durable: bool = True) -> None:
        self._durable = durable

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self.primary = self._stack.enter_context(Postgres(durable=self._durable))
            direct = self.primary.database()
            self._name = urlsplit(direct).path[1:]
            self._relays = [self._stack.enter_context(Relay(direct)) for _ in range(2)]  # the primary's comes first
            first, second = (f"127.0.0.1:{relay.server_address[1]}" for relay in self._relays)
            self.dsn = self._relays[0].dsn.replace(first, f"{first},{second}")
            self.add_standby()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def dsn_on_primary(self) -> str:
        return self.primary.dsn(self._name)

    def add_standby(self) -> None:
        """It takes the address that the primary does not have."""
        self.standby = self._stack.enter_context(Standby(self.primary, durable=self._durable))
        self._relays[1].lead_to(self.standby.dsn())
        self._wait_for_standbys("*")
        wait_until(lambda: sql(self.primary.dsn(), "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"))

    def fail_over(self) -> None:
        """The primary goes silent and dies, and the standby is promoted."""
        self._relays[0].silence()
        self.primary.stop(crash=True)
        self.primary = self.standby
        self._relays.reverse()
        self._wait_for_standbys("")
        assert sql(self.primary.dsn(), "SELECT pg_promote()")[0][0]

    def _wait_for_standbys(self, names: str) -> None:
        sql(self.primary.dsn(), f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        sql(self.primary.dsn(), "SELECT pg_reload_conf()")
