"""The client that calls agents, against a server that says exactly the bytes that a test gives it."""

import asyncio
import gc
import gzip
import re
from contextlib import AsyncExitStack, closing, suppress

import pytest
from yarl import URL

from bindings.http.client import HttpClient
from gateway.protocol.errors import OutcomeUnknownError, UnreachableError
from tests.harness import free_port

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HANG_UP = b""
MORE_THAN_SOCKETS_HOLD = bytes(32 << 20)


class Server:
    """Gives `replies` in turn. One that is empty, or of HTTP/1.0, ends its connection."""

    def __init__(self, replies, reads_bodies):
        self.replies, self.reads_bodies = list(replies), reads_bodies
        self.requests, self.connections = [], 0
        self.asked, self.left, self.resume = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                if self.reads_bodies and (length := re.search(rb"Content-Length: (\d+)", request)):
                    request += await reader.readexactly(int(length[1]))
                self.requests.append(request)
                self.asked.set()
                if self.replies:
                    writer.write(reply := self.replies.pop(0))
                    if not reply.startswith(b"HTTP/1.1"):
                        break
                if not self.reads_bodies:
                    await self.resume.wait()
                    break
        self.left.set()


@pytest.fixture
async def serving(caplog):
    async def start(*replies, reads_bodies=True):
        server = Server(replies, reads_bodies)
        listener = await asyncio.start_server(server.serve, "127.0.0.1", 0)
        cleanup.callback(listener.close)
        cleanup.callback(server.resume.set)
        server.url = URL(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/a%2Fb?c=d", encoded=True)
        return server

    async with AsyncExitStack() as cleanup:
        yield start
    gc.collect()
    assert "Unclosed" not in caplog.text


@pytest.fixture
async def client(serving):
    yield (client := HttpClient())
    await client.close()


async def ask(client, url, method="POST", headers=None, body=b"hi"):
    response = await client.request(method, url, headers or {}, body if method == "POST" else None)
    return response.status, await response.read_all(1000)


async def test_a_request_has_each_header_once_and_leaves_nothing_for_the_next(client, serving):
    server = await serving(OK.replace(b"OK\r\n", b"OK\r\nSet-Cookie: a=b\r\n"), OK, OK)
    await ask(client, server.url, headers={"Accept": "ours", "accept": "theirs", "x-token": "secret"})
    await ask(client, server.url, "GET")
    await ask(client, server.url, body=None)
    start = f"/a%2fb?c=d http/1.1|host: 127.0.0.1:{server.url.port}|user-agent: a2a-gateway|accept-encoding: identity"
    assert [request.decode().lower().replace("\r\n", "|") for request in server.requests] == [
        f"post {start}|accept: theirs|x-token: secret|content-length: 2||hi",
        f"get {start}|accept: */*||",
        f"post {start}|accept: */*|content-length: 0||",
    ]
    assert server.connections == 1


async def test_credentials_in_a_url_go_with_that_url_alone(client, serving):
    server = await serving(OK, OK)
    await ask(client, server.url.with_user("user").with_password("p@ss"))
    await ask(client, server.url)
    assert b"Authorization: Basic dXNlcjpwQHNz\r\n" in server.requests[0]
    assert b"user:" not in server.requests[0]
    assert b"Authorization" not in server.requests[1]


@pytest.mark.parametrize("user", [None, "user"])
async def test_a_redirect_keeps_the_credentials_and_adds_none(client, serving, user):
    server = await serving()
    moved = f"http://other:x@127.0.0.1:{server.url.port}/c%2Fd".encode()
    server.replies = [b"HTTP/1.1 307 Moved\r\nLocation: %b\r\nContent-Length: 0\r\n\r\n" % moved, OK]
    assert await ask(client, server.url.with_user(user)) == (200, b"ok")
    assert server.requests[1] == server.requests[0].replace(b"/a%2Fb?c=d", b"/c%2Fd")


async def test_a_header_cannot_start_another(client, serving):
    server = await serving(OK)
    with pytest.raises(ValueError, match="header injection"):
        await ask(client, server.url, headers={"x-token": "a\r\nx-admin: yes"})
    await server.left.wait()
    assert server.requests == []


ZIPPED = gzip.compress(b"ok")


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK,
        b"HTTP/1.0 200 OK\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(ZIPPED), ZIPPED),
    ],
    ids=["interim", "until-closed", "chunked", "gzip"],
)
async def test_every_framing_is_read_and_the_next_call_works(client, serving, reply):
    server = await serving(reply, b"HTTP/1.1 204 No Content\r\n\r\n", OK)
    assert [await ask(client, server.url) for _ in range(3)] == [(200, b"ok"), (204, b""), (200, b"ok")]
    assert server.connections == (2 if reply.startswith(b"HTTP/1.0") else 1)


@pytest.mark.parametrize("reply", [HANG_UP, b"SSH-2.0-OpenSSH\r\n", b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nok"])
async def test_a_post_that_breaks_off_is_not_sent_again(client, serving, reply):
    server = await serving(reply, OK)
    with pytest.raises(OutcomeUnknownError):
        await ask(client, server.url)
    assert len(server.requests) == 1


async def test_a_get_that_breaks_off_is_sent_once_more(client, serving):
    server = await serving(HANG_UP, OK, HANG_UP, HANG_UP, OK)
    assert await ask(client, server.url, "GET") == (200, b"ok")
    with pytest.raises(OutcomeUnknownError):
        await ask(client, server.url, "GET")
    assert len(server.requests) == 4


async def test_a_request_counts_as_sent_only_on_an_open_connection(client, serving):
    server, sent = await serving(OK), []
    with pytest.raises(UnreachableError):
        await client.request("POST", server.url.with_port(free_port()), {}, b"hi", lambda: sent.append("nowhere"))
    (await client.request("POST", server.url, {}, b"hi", lambda: sent.append("there"))).let_go()
    assert sent == ["there"]


async def test_a_refusal_is_heard_before_the_body_has_gone_and_ends_its_connection(client, serving):
    server = await serving(OK.replace(b"200 OK", b"413 Too Large"), OK, reads_bodies=False)
    assert await ask(client, server.url, body=MORE_THAN_SOCKETS_HOLD) == (413, b"ok")
    assert await ask(client, server.url) == (200, b"ok")
    assert server.connections == 2


async def test_a_canceled_request_closes_its_connection(client, serving):
    server = await serving()
    asking = asyncio.create_task(ask(client, server.url))
    await server.asked.wait()
    asking.cancel()
    await server.left.wait()
    assert asking.cancelled()
