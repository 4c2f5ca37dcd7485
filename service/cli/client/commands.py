"""The client commands' arguments."""

import argparse
import os
import re
from functools import partial
from pathlib import Path
from textwrap import dedent
from urllib.parse import urlsplit

from service.cli.commands import Subcommands

BINDINGS = ("jsonrpc", "rest", "grpc")
STATES = ("submitted", "working", "input-required", "auth-required", "completed", "failed", "canceled", "rejected")

_EXITS = """\
exit status:
  0  done; for send and watch, the task completed
  1  the request was refused
  2  the command line is wrong
  3  the task is waiting for an answer, or for authorization
  4  the task failed, was rejected or was canceled
  5  the gateway or the agent is unavailable or busy: try again later
"""


def register(subcommands: Subcommands) -> None:
    agents = _add(subcommands, "agents", "list the agents that you may use", "a2a-gateway agents --tag travel")
    agents.add_argument("words", nargs="*", metavar="WORD", help="only agents whose card has all these words")
    agents.add_argument("--skill", default="", help="only agents with a skill of this id or name")
    agents.add_argument("--tag", default="", help="only agents with a skill that has this tag")

    _send(subcommands)

    group = subcommands.add_parser("tasks", help="list, get, watch or cancel your tasks")
    tasks = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    listing = _add(tasks, "list", "list your tasks, newest first", "a2a-gateway tasks list hotel --state failed")
    listing.add_argument("agent", nargs="?", metavar="AGENT", help="default: every agent that you may use")
    listing.add_argument("--state", choices=STATES, metavar="STATE", help=f"one of {', '.join(STATES)}")
    listing.add_argument("--context", default="", metavar="ID", help="only the tasks of this conversation")
    listing.add_argument("-n", "--limit", type=partial(_number, 1), default=20, metavar="N", help="default: 20")

    _one_task(tasks, "get", "show a task's messages, artifacts and state")
    watch = _one_task(tasks, "watch", "replay a task's events and follow it, reconnecting if need be")
    watch.add_argument("--after", type=partial(_number, 0), default=0, metavar="N", help="skip the first N events")
    watch.add_argument("-f", "--follow", action="store_true", help="go on watching while a question is unanswered")
    _one_task(tasks, "cancel", "ask the agent to cancel a task")


def _send(subcommands: Subcommands) -> None:
    send = _add(
        subcommands,
        "send",
        "send a message, stream the answer, and reply to questions",
        """\
        a2a-gateway send hotel "Book a hotel in Lisbon"
        a2a-gateway send hotel "Book a hotel in Lisbon" --answer Garden --binding grpc
        a2a-gateway send reviewer - < notes.txt""",
    )
    send.add_argument("agent", metavar="AGENT")
    # Not nargs="*", which matches nothing straight after AGENT and then refuses any text that follows an option.
    text = send.add_argument("text", nargs="+", default=[], metavar="TEXT", help="the message; - reads standard input")
    text.required = False
    send.add_argument("--data", action="append", default=[], metavar="JSON", help="add a data part")
    send.add_argument("--file", action="append", default=[], type=Path, metavar="PATH", help="add a file")
    send.add_argument("--task", default="", metavar="ID", help="continue this task")
    send.add_argument("--context", default="", metavar="ID", help="continue this conversation with a new task")
    manner = send.add_mutually_exclusive_group()
    manner.add_argument(
        "--answer", action="append", default=[], metavar="TEXT", help="the reply to the next question; may be repeated"
    )
    manner.add_argument("--detach", action="store_true", help="print the task's id and return at once")


def _one_task(tasks: Subcommands, name: str, summary: str) -> argparse.ArgumentParser:
    parser = _add(tasks, name, summary, f"a2a-gateway tasks {name} hotel TASK_ID")
    parser.add_argument("agent", metavar="AGENT")
    parser.add_argument("task", metavar="TASK_ID")
    return parser


def _add(subcommands: Subcommands, name: str, summary: str, examples: str) -> argparse.ArgumentParser:
    shown = "".join(f"  {line}\n" for line in dedent(examples).splitlines())
    parser = subcommands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"examples:\n{shown}\n{_EXITS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=partial(_run, name), binding=BINDINGS[0], grpc=None)
    parser.add_argument("--json", action="store_true", help="print JSON; a stream has one event on each line")

    reach = parser.add_argument_group("reaching the gateway")
    url = os.environ.get("A2A_GATEWAY_URL") or "http://127.0.0.1:8080"
    reach.add_argument("--url", type=_url, default=url, help="default: $A2A_GATEWAY_URL, or http://127.0.0.1:8080")
    key = os.environ.get("A2A_GATEWAY_API_KEY") or None
    reach.add_argument("--key", type=_key, default=key, help="an API key or a token; default: $A2A_GATEWAY_API_KEY")
    if name != "agents":
        reach.add_argument("--binding", type=_binding, choices=BINDINGS, help="default: jsonrpc")
        reach.add_argument("--grpc", metavar="HOST:PORT", help="default: the gRPC address in the agent's card")
    reach.add_argument("-H", "--header", type=_header, action="append", default=[], metavar="'NAME: VALUE'")
    reach.add_argument("--ca", default="", metavar="PEM", help="trust this CA instead of the system's")
    reach.add_argument("--cert", default="", metavar="PEM", help="a client certificate")
    reach.add_argument("--cert-key", default="", metavar="PEM", help="its private key, if that is in another file")
    return parser


def _run(name: str, arguments: argparse.Namespace) -> int:
    from service.cli.client import actions

    return actions.run(name, arguments)


def _binding(text: str) -> str:
    return "rest" if text.upper() == "HTTP+JSON" else text.lower()


def _number(least: int, text: str) -> int:
    if not (text.isdecimal() and int(text) >= least):
        raise argparse.ArgumentTypeError(f"expected a whole number, {least} or more")
    return int(text)


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "@" in parts.netloc:
        raise argparse.ArgumentTypeError("expected a URL such as http://127.0.0.1:8080")
    return text.rstrip("/")


def _key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.strip()):
        raise argparse.ArgumentTypeError("expected printable ASCII without spaces")
    return text.strip()


def _header(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w.-]+): *([ -~]*)", text, re.ASCII)):
        raise argparse.ArgumentTypeError("expected 'NAME: VALUE', in printable ASCII")
    return match[1].lower(), match[2]
