"""`type: http`: a message is posted to a URL, and the reply is the task's artifact."""

import re

import msgspec
from msgspec import Raw

from bindings.bridges.bridge import Bridge, Post, answer, ending, is_json
from bindings.bridges.settings import BridgeSettings
from bindings.http.calls import JSON, checked_json
from bindings.http.response import Response
from bindings.refusals import unreadable
from gateway.ports.agent import AgentCallContext, Replies
from gateway.protocol.errors import A2AError, Reason, invalid
from gateway.protocol.model import Message, Part, TaskState

_BYTES = "application/octet-stream"
_DECODED = frozenset({"", "identity", "gzip", "deflate", "br", "zstd"})  # aiohttp passes any other through as it is
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)


class HttpAgentSettings(BridgeSettings, frozen=True, kw_only=True):
    """A service that takes a POST and answers it."""

    protocol = "http"
    output_modes = ("text/plain", JSON, _BYTES)


class HttpAgent(Bridge):
    async def _post_for(self, call: AgentCallContext, message: Message) -> Post:
        return Post(*_body_of(message.parts), accept="*/*")

    async def _events(self, response: Response) -> Replies:
        body = await response.read_all(self._limits.max_reply_bytes)
        artifacts = [answer(await self._part_of(response, body), last=True)] if body else []
        yield [*artifacts, ending(TaskState.COMPLETED)]

    async def _part_of(self, response: Response, body: bytes) -> Part:
        if (coding := ", ".join(response.headers.getall("Content-Encoding", ()))).lower() not in _DECODED:
            raise unreadable(f"its Content-Encoding, {_plain(coding)}, is not supported")
        media_type = _plain(response.content_type) or _BYTES
        try:
            if is_json(response):
                data = msgspec.json.decode(await checked_json(body, self._limits.max_depth), type=Raw)
                return Part(data=data, media_type=media_type)
            if media_type.startswith("text/"):
                text = body.decode(charset := response.charset or "utf-8")
                if charset != "utf-8":
                    text.encode()  # some charsets can spell a lone surrogate, which cannot be stored
                return Part(text=text, media_type=media_type)
        except (A2AError, ValueError, LookupError) as error:
            raise unreadable(f"it is not {media_type} ({error})") from None
        return Part(raw=body, media_type=media_type, filename=_plain(response.filename))


def _body_of(parts: list[Part]) -> tuple[bytes, str]:
    texts = [part.text for part in parts if part.text is not None]
    if len(texts) == len(parts):
        return "\n".join(texts).encode(), "text/plain; charset=utf-8"
    if len(parts) == 1:
        [part] = parts
        if part.data:
            return bytes(part.data), JSON
        if part.raw is not None:
            if part.media_type and not _MEDIA_TYPE.fullmatch(part.media_type):
                raise invalid("message.parts[0].mediaType", "must be a media type, such as image/png")
            return part.raw, part.media_type or _BYTES
    problem = "This agent takes text, or one data part, or one file's bytes; not a mixture, and not a file's URL"
    raise A2AError(Reason.CONTENT_TYPE_NOT_SUPPORTED, problem, field="message.parts")


def _plain(header_text: str) -> str:
    """aiohttp keeps a header's stray bytes as lone surrogates, which cannot be stored."""
    return header_text.encode(errors="replace").decode()
