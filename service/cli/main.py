"""The `a2a-gateway` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from service.cli import commands
from service.cli.client import commands as client_commands
from service.errors import StartError

# Each has `register(subcommands)`, and gives every parser a `run(arguments) -> exit status` with `set_defaults`.
# They import what they need inside `run`, so that one command does not pay for another's libraries.
COMMAND_MODULES = (commands, client_commands)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="a2a-gateway",
        description="A gateway that owns your A2A agents' tasks: any client reaches any agent, and no task is lost.",
        epilog="To begin: a2a-gateway serve --agent billing=http://127.0.0.1:9000",
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {version('a2a-gateway')}")
    subcommands = top.add_subparsers(title="commands", metavar="COMMAND")
    for module in COMMAND_MODULES:
        module.register(subcommands)
    return top


def run(argv: Sequence[str] | None = None) -> int:
    top = parser()
    arguments = top.parse_args(argv)
    if "run" not in arguments:
        top.print_help(sys.stderr)
        return 2
    try:
        status: int = arguments.run(arguments)
    except StartError as error:
        print(error, file=sys.stderr)
        return 1
    return status


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # agents' text may not fit the locale
    try:
        status = run()
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    sys.exit(status)
