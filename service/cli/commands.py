"""The operator's commands: their arguments, and a few lines each that call the real work."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from service.config.source import Source

Subcommands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

# A flag, the key that it sets, and how its help names and describes the value.
_FLAGS = (
    ("--http", ("listen", "http"), "HOST:PORT", "where to serve JSON-RPC and HTTP+JSON (default 127.0.0.1:8080)"),
    ("--grpc", ("listen", "grpc"), "HOST:PORT", "where to serve gRPC (default 127.0.0.1:50051)"),
    ("--public-url", ("public_url",), "URL", "the address that cards advertise"),
    ("--workers", ("workers",), "N", "how many processes serve requests (default 1)"),
    ("--data-dir", ("data_dir",), "DIR", "where the embedded database lives (default ./state)"),
)


def register(subcommands: Subcommands) -> None:
    def add(name: str, run: Callable[[argparse.Namespace], int], *flags: str) -> argparse.ArgumentParser:
        summary = (run.__doc__ or "").partition("\n")[0]
        parser = subcommands.add_parser(name, help=summary[:1].lower() + summary[1:-1], description=run.__doc__)
        parser.set_defaults(run=run, agent=[])
        if flags:
            default = os.environ.get("A2A_GATEWAY_CONFIG") or None
            parser.add_argument(
                "-c", "--config", type=Path, default=default, metavar="FILE", help="default: $A2A_GATEWAY_CONFIG"
            )
        if "--agent" in flags:
            parser.add_argument(
                "--agent", type=_agent, action="append", metavar="NAME=URL", help="an agent to serve; may be repeated"
            )
        for flag, _, metavar, description in _FLAGS:
            if flag in flags:
                parser.add_argument(flag, dest=flag, metavar=metavar, help=description)
        return parser

    every = ("--agent", *(flag for flag, *_ in _FLAGS))
    add("serve", serve, *every)
    add("check", check, *every).add_argument("--probe", action="store_true", help="also reach each agent")
    add("migrate", migrate, "--data-dir")
    purging = add("purge", purge, "--data-dir")
    purging.add_argument("--caller", help="erase this caller's data")
    purging.add_argument("--tenant", help="erase this agent's data; with --caller, only that caller's")
    purging.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    add("keygen", keygen)
    add("rotate-key", rotate_key, "--data-dir").add_argument(
        "--revoke", action="store_true", help="withdraw the earlier keys, and sign with the new one at once"
    )
    add("schema", schema)


def _agent(text: str) -> tuple[str, str]:
    name, equals, url = text.partition("=")
    if not (name and equals and url) or "/" in name:
        raise argparse.ArgumentTypeError("expected NAME=URL, such as billing=http://127.0.0.1:9000")
    return name, url


def source_of(arguments: argparse.Namespace) -> "Source":
    from service.config.source import Source
    from service.telemetry import logs

    logs.configure("warning", "text")
    flags: list[tuple[str, tuple[str, ...], str]] = [
        ("--agent", ("agents", name, "url"), url) for name, url in arguments.agent
    ]
    flags += [(flag, path, value) for flag, path, *_ in _FLAGS if (value := getattr(arguments, flag, None))]
    return Source(arguments.config, tuple(flags))


def serve(arguments: argparse.Namespace) -> int:
    """Run the gateway.

    Flags win over A2A_GATEWAY_* variables, and those over the file. SIGTERM or Ctrl-C drains and exits with 0; a second
    one exits at once. The file is read again when it changes, and on SIGHUP.
    """
    # Before the slow imports. Until the loop runs, an exception unwinds the start and so stops the embedded server.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from service.process import launch

    launch.serve(source_of(arguments))
    return 0


def check(arguments: argparse.Namespace) -> int:
    """Check a config.

    Names every problem with its line. Exits with 1 if there is one, or if --probe cannot use an agent.
    """
    config = source_of(arguments).load()
    counts = {
        "agent": len(config.agents),
        "caller": len(config.security.callers),
        "issuer": len(config.security.issuers),
    }
    summary = ", ".join(f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
    print(f"The config is valid: {summary}.", flush=True)
    if not arguments.probe:
        return 0
    from service.cli import probe

    return 0 if probe.report(config) else 1


def migrate(arguments: argparse.Namespace) -> int:
    """Bring the database's tables up to date.

    `serve` does this too when it starts.
    """
    from service.cli import maintenance

    maintenance.migrate(source_of(arguments).load(serving=False))
    return 0


def purge(arguments: argparse.Namespace) -> int:
    """Erase one caller's or one agent's data.

    That is their tasks, events, contexts and webhooks. The gateway may be running.
    """
    from service.cli import maintenance

    config = source_of(arguments).load(serving=False)
    maintenance.purge(config, arguments.tenant, arguments.caller, confirmed=arguments.yes)
    return 0


def keygen(_: argparse.Namespace) -> int:
    """Make an API key for a caller."""
    from service.security.callers import api_keys

    print(api_keys.keygen())
    return 0


def rotate_key(arguments: argparse.Namespace) -> int:
    """Add a key for signing cards and tokens.

    It is published at once and signs ten minutes later, so that verifiers' caches have it by then.
    """
    from service.cli import maintenance

    maintenance.rotate_key(source_of(arguments).load(serving=False), revoke=arguments.revoke)
    return 0


def schema(_: argparse.Namespace) -> int:
    """Print the config file's JSON Schema."""
    from service.config import schema

    print(json.dumps(schema.schema(), indent=2))
    return 0
