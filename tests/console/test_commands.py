"""The client commands."""

import asyncio
import json
import os
import pty
import re
import signal
import uuid
from typing import NamedTuple

import pytest

from service.cli.client.commands import STATES
from service.cli.client.display import state_name
from service.cli.main import run
from storage.states import NUMBERS
from tests.agents import raw
from tests.console.conftest import ESCAPES, KEYS
from tests.harness import COMMAND, cli, environment, eventually, free_port
from tests.security.pki import Authority

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def task(self) -> str:
        return re.search(r"\[task (\S+),", self.err)[1]


@pytest.fixture
def variables(gateway):
    return {"A2A_GATEWAY_URL": gateway.url, "A2A_GATEWAY_API_KEY": KEYS["shop"]}


@pytest.fixture
def command(variables, capsys, monkeypatch):
    """Runs in a thread, which costs far less than a process; but gRPC wants a process's only event loop."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    async def call(*arguments: str) -> Result:
        if "grpc" in arguments:
            done = await asyncio.to_thread(cli, *arguments, env=variables, input="")
            return Result(done.returncode, done.stdout, done.stderr)
        return Result(await asyncio.to_thread(_status_of, arguments), *capsys.readouterr())

    return call


def _status_of(arguments) -> int:
    try:
        return run(arguments)
    except SystemExit as exit:
        return exit.code


async def spawn(variables, *arguments, stdin=asyncio.subprocess.DEVNULL):
    pipe = asyncio.subprocess.PIPE
    env = environment(variables)
    return await asyncio.create_subprocess_exec(*COMMAND, *arguments, env=env, stdin=stdin, stdout=pipe, stderr=pipe)


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_send_streams_the_answer_and_replies_to_questions(command, gateway, binding):
    sent = await command("send", "script", "--binding", binding, "say Busy; chunks 3; ask", "--answer", "the blue one")
    assert (sent.status, sent.out) == (0, "0 1 2 \nWhich one?\nthe blue one\n")
    assert "[working] Busy" in sent.err
    used = await eventually(
        lambda: {line["binding"] for line in gateway.records("audit") if line.get("task") == sent.task}
    )
    assert used == {{"jsonrpc": "JSONRPC", "rest": "HTTP+JSON", "grpc": "GRPC"}[binding]}


async def test_an_unanswered_question_can_be_answered_later_without_repeating_the_output(command):
    asked = await command("send", "script", "chunks 2; ask")
    assert (asked.status, f"--task {asked.task}" in asked.err) == (3, True)
    assert (await command("tasks", "watch", "script", asked.task))[:2] == (3, asked.out)
    assert (await command("send", "script", "later", "--task", asked.task))[:2] == (0, "later\n")
    assert (await command("tasks", "watch", "script", asked.task))[:2] == (0, asked.out + "later\n")


async def test_a_person_answers_at_the_prompt_and_ctrl_c_leaves_the_task(command, variables):
    keyboard, terminal = pty.openpty()
    process = await spawn(variables, "send", "script", "ask", stdin=terminal)
    opening = await process.stderr.readuntil(b"> ")
    os.write(keyboard, b"\nchunks 1; ask\n")
    await process.stdout.readuntil(b"0 \nWhich one?\n")
    await process.stderr.readuntil(b"[input-required]\n> ")
    process.send_signal(signal.SIGINT)
    _, rest = await process.communicate()
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    task = Result(0, "", opening.decode()).task
    assert (process.returncode, f"tasks watch script {task}" in rest.decode()) == (130, True)
    assert "input-required" in (await command("tasks", "get", "script", task)).out


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["send", "script", "message"], 0, "message\n"),
        (["send", "script", "fail"], 4, "[failed] It broke"),
        (["send", "script", "reject"], 4, "[rejected] Not for me"),
        (["send", "absent", "hi"], 5, "absent is unreachable"),
        (["send", "nope", "hi"], 1, "no agent named 'nope'"),
        (["send", "script", "hi", "--key", "wrong", "--binding", "rest"], 1, "The API key is not valid"),
        (["send", "script", "hi", "--key", "wrong", "--binding", "grpc"], 1, "The API key is not valid"),
        (["send", "books", "hi", "--key", KEYS["rival"]], 1, "may not use the agent 'books'"),
        (["send", "script"], 2, "nothing to send"),
        (["send", "script", "--data", "{"], 2, "--data is not JSON"),
        (["send", "script", "--file", "no/such/file"], 2, "Cannot read no/such/file"),
        (["tasks", "watch", "script", "nope"], 1, "TASK_NOT_FOUND"),
        (["tasks", "list", "--limit", "0"], 2, "1 or more"),
        (["agents", "--url", "localhost:8080"], 2, "expected a URL"),
        (["agents", "--url", "http://127.0.0.1:PORT"], 5, "Cannot reach the gateway"),
    ],
)
async def test_the_exit_status_and_the_text_say_what_happened(command, arguments, status, words):
    result = await command(*(argument.replace("PORT", str(free_port())) for argument in arguments))
    assert (result.status, words in result.out + result.err) == (status, True), result


async def test_data_and_files_reach_the_agent_as_they_are(command, books, tmp_path):
    (tmp_path / "dot.png").write_bytes(b"\x89PNG")
    books.answers["send"] = lambda call: call.reply({"message": call.params["message"] | {"role": "ROLE_AGENT"}})
    sent = await command("send", "books", "see", "--data", '{"n":\n9007199254740993}', "--file", f"{tmp_path}/dot.png")
    text, data, file = sent.out.splitlines()
    assert (text, json.loads(data), file) == ("see", {"n": 9007199254740993}, "[file: dot.png, image/png, 4 bytes]")


async def test_a_detached_task_is_listed_got_and_canceled(command):
    context = str(uuid.uuid4())
    done = (await command("send", "script", "hello", "--context", context)).task
    waiting = (await command("send", "script", "wait", "--context", context, "--detach")).out.strip()
    assert (await command("tasks", "cancel", "script", waiting))[:2] == (0, "canceled\n")
    assert (await command("tasks", "watch", "script", waiting)).status == 4
    assert (await command("tasks", "cancel", "script", done)).status == 1

    async def found(*filters):
        listed = json.loads((await command("tasks", "list", "--context", context, "--json", *filters)).out)
        return [each["task"]["id"] for each in listed["tasks"]]

    assert await found() == [waiting, done]
    assert await found("-n", "1") == [waiting]
    assert await found("script", "--state", "completed") == [done]
    assert json.loads((await command("tasks", "get", "script", done, "--json")).out)["contextId"] == context


async def test_watch_numbers_its_lines_as_the_events_are(command):
    task = (await command("send", "script", "chunks 3")).task
    whole = (await command("tasks", "watch", "script", task, "--json")).out.splitlines()
    assert [*json.loads(whole[0]), *json.loads(whole[-1])] == ["task", "statusUpdate"]
    for after in (2, len(whole)):
        rest = await command("tasks", "watch", "script", task, "--json", "--after", str(after))
        assert (rest.status, rest.out.splitlines()) == (0, whole[after:])


async def test_an_agent_cannot_command_the_terminal(command, books):
    hostile = f"before{ESCAPES}\rafter"
    events = raw.status("t", "working", hostile), raw.chunk("t", hostile, hostile), raw.status("t", "failed", hostile)

    def answer(call):
        call.event({"task": raw.task("t", "working")}, *events)
        call.end()

    books.answers["send"] = answer
    sent = await command("send", "books", hostile)
    books.answers["send"] = lambda call: call.error(-32005, hostile)
    others = [["tasks", "get", "books", sent.task], ["tasks", "list", "books"], ["send", "books", "hi"]]
    others += [["tasks", "watch", "books", sent.task, "--json"], ["agents", "--json"]]
    results = [sent, *[await command(*arguments) for arguments in others]]
    for result in results:
        assert "\\u001b" in result.out + result.err
        assert not CONTROLS.search(result.out + result.err)
    chunks = [event for line in results[-2].out.splitlines() if (event := json.loads(line).get("artifactUpdate"))]
    assert chunks[0]["artifact"]["parts"] == [{"text": hostile}]


async def test_send_and_watch_outlast_a_crash_of_a_gateway_that_needs_a_certificate(start_gateway, agent, tmp_path):
    authority = Authority(tmp_path)
    files = authority.issue("shop")
    callers = {"shop": {"certificate": "CN=shop", "agents": "*"}}
    tls = authority.server() | {"client_ca": authority.ca}
    gateway = start_gateway({"agents": {"script": agent.url()}, "callers": callers, "tls": tls, "lease": 1})
    reach = "--url", gateway.url, "--ca", authority.ca, "--cert", files["certificate"], "--cert-key", files["key"]

    script = f"chunks 2; wait; chunks 2; say {uuid.uuid4()}"
    sending = await spawn({}, "send", "script", script, *reach)
    task = Result(0, "", (await sending.stderr.readline()).decode()).task
    watching = await spawn({}, "tasks", "watch", "script", task, "--binding", "grpc", *reach)
    for process in (sending, watching):
        assert await process.stdout.readexactly(4) == b"0 1 "
    gateway.kill()
    (delivery,) = [call for call in agent.received("stream") if script in str(call["request"])]
    agent.release(message_id := delivery["request"]["message"]["messageId"])
    await asyncio.to_thread(gateway.start)

    for process in (sending, watching):
        out, err = await process.communicate()
        assert (process.returncode, out.strip(), b"[reconnecting]" in err) == (0, b"2 3", True), err
    assert agent.runs()[message_id] == 1


def test_every_state_can_be_named():
    assert set(STATES) == set(map(state_name, NUMBERS))
