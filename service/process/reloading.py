"""Noticing that the config has changed, and deciding what of it can be taken up without a restart."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from service.config import rules
from service.config.problems import ConfigError, Place, Problem
from service.config.settings import Config
from service.config.source import Source
from service.security.settings import CallerSettings

log = logging.getLogger(__name__)

Section = TypeVar("Section", bound=Struct)

POLL_SECONDS = 0.5
NEED_RESTART = (
    *(
        "listen",
        "trusted_proxies",
        "database",
        "database_direct",
        "database_schema",
        "data_dir",
        "workers",
        "memory",
        "lease",
        "wire",
    ),
    *("tls", "secret_key", "previous_secret_keys"),
)
_NOBODY = {"@nobody": CallerSettings(agents=())}  # a caller without a credential


class Reloader:
    """Compares the file's bytes, and so sees an edit, a rename and a ConfigMap's swap of links alike."""

    def __init__(self, source: Source, text: bytes, config: Config) -> None:
        self.config = config
        self.asked = asyncio.Event()  # by SIGHUP
        self.outcomes = {"applied": 0, "refused": 0}
        self._source = source
        self._text: bytes | None = text
        # A pipe, as in `--config <(...)`, can be read only once.
        self._rereadable = bool(source.path and source.path.is_file())

    async def run(self, apply: Callable[[Config], Awaitable[None]]) -> None:
        previous = self._text
        while True:
            asked = self.asked.is_set()
            self.asked.clear()
            text = self._read()
            # A change must be seen twice: a file that is half written may well be valid, and lack half its callers.
            if asked or (text != self._text and text == previous):
                self._text = text
                await self._reload(text, apply)
            previous = text
            with suppress(TimeoutError):
                await asyncio.wait_for(self.asked.wait(), POLL_SECONDS)

    def _read(self) -> bytes | None:
        try:
            return self._source.read() if self._rereadable else self._text
        except ConfigError:
            return None

    async def _reload(self, text: bytes | None, apply: Callable[[Config], Awaitable[None]]) -> None:
        try:
            config = applicable(self.config, await asyncio.to_thread(self._source.load, text))
            await apply(config)
        except Exception as error:
            self.outcomes["refused"] += 1
            log.error(
                "The new config is refused, and the old one stays:\n%s",
                error,
                exc_info=not isinstance(error, ConfigError | OSError),
                extra={"event": "reload_refused"},
            )
        else:
            self.config = config
            self.outcomes["applied"] += 1


def applicable(running: Config, wanted: Config) -> Config:
    """The wanted config, except for the keys that need a restart."""
    service, held = _hold(running.service, wanted.service)
    security, also_held = _hold(running.security, wanted.security)
    config = Config(service, security, wanted.agents)
    if keys := ", ".join(held + also_held):
        # The mix must be sound too. A file that moves to loopback and drops its callers would open the old address.
        place = Place(f"until a restart applies {keys}")
        if problems := [Problem(place, path, message) for path, message in rules.problems(config, [], serving=True)]:
            raise ConfigError(problems)
        log.warning("The change to %s needs a restart", keys, extra={"event": "restart_needed"})
    if security.local and not running.security.local:
        # Revoking the last key must shut its holder out, and not make an operator of everyone who reaches the port.
        message = "No callers are left, so only public agents are served. Serving the local user needs a restart"
        log.warning(message, extra={"event": "restart_needed"})
        return Config(service, replace(security, callers=_NOBODY), wanted.agents)
    return config


def _hold(running: Section, wanted: Section) -> tuple[Section, list[str]]:
    changed = [key for key in NEED_RESTART if getattr(running, key, None) != getattr(wanted, key, None)]
    return replace(wanted, **{key: getattr(running, key) for key in changed}), changed
