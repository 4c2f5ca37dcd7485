"""The database that a config names, or else the embedded one, and the secret that goes with it."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
from msgspec.structs import replace

from gateway.ports.vault import UnsealError
from gateway.protocol.errors import A2AError
from service.config.settings import Config
from service.errors import StartError
from service.security.settings import SecuritySettings
from storage.embedded import BusyError, EmbeddedPostgres
from storage.embedded_programs import EmbeddedError
from storage.migrate import MigrationError
from storage.urls import with_schema

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Database:
    dsn: str
    direct_dsn: str | None
    secret_key: str

    def with_secret(self, settings: SecuritySettings) -> SecuritySettings:
        return replace(settings, secret_key=self.secret_key)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure to use the database into words that name it, and leave its password out."""
        try:
            yield
        except UnsealError as error:
            raise StartError(f"secret_key is not the one that this database was set up with: {error}") from None
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, A2AError, MigrationError) as error:
            dsns = [dsn for dsn in (self.dsn, self.direct_dsn) if dsn]
            reason = "it did not answer in time" if isinstance(error, TimeoutError) else str(error)
            raise StartError(f"Cannot use the database at {' and '.join(map(_place, dsns))}: {reason}") from None


def _place(dsn: str) -> str:
    parts = urlsplit(dsn)
    return f"{parts.netloc.rpartition('@')[2] or 'a local socket'}{parts.path}"


@contextmanager
def opened(config: Config, *, serving: bool) -> Iterator[Database]:
    """A command that is not `serving` joins the embedded server of a running gateway, and never creates one."""
    service, secret = config.service, config.security.secret_key
    schema = service.database_schema
    if service.database:
        direct = service.database_direct and with_schema(service.database_direct, schema)
        yield Database(with_schema(service.database, schema), direct, secret)
        return
    data_dir = Path(service.data_dir).expanduser().absolute()
    if not (serving or (data_dir / "postgres").exists()):
        raise StartError(f"There is no embedded database in {data_dir}. Pass --data-dir, or --config.")
    with ExitStack() as stack:
        try:
            server = stack.enter_context(EmbeddedPostgres(data_dir))
        except BusyError as error:
            if serving or not error.dsn:
                raise StartError(str(error)) from None
            dsn = error.dsn
        except EmbeddedError as error:
            raise StartError(str(error)) from None
        else:
            server.keep_running()
            dsn = server.dsn()
            log.info("The embedded database is in %s", data_dir)
        yield Database(with_schema(dsn, schema), None, secret or _generated_secret(data_dir / "secret_key"))


def _generated_secret(path: Path) -> str:
    try:
        if not path.exists():
            draft = path.with_suffix(".new")
            with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                print(secrets.token_urlsafe(32), file=file, flush=True)
                os.fsync(file.fileno())
            draft.rename(path)
        return path.read_text().strip()
    except OSError as error:
        raise StartError(f"Cannot keep the generated secret_key: {error}") from None
