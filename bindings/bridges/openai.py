"""`type: openai`: a chat completions endpoint as an agent. A task is one turn, and a context is the conversation."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from yarl import URL

from bindings.bridges.bridge import Bridge, Post, answer, complaint, ending, is_json
from bindings.bridges.settings import BridgeSettings
from bindings.http.calls import JSON
from bindings.http.response import Response
from bindings.http.sse import ServerEvent, SseParser, reply_too_large
from bindings.json_text import check_json
from bindings.limits import WireLimits
from bindings.refusals import unreadable
from bindings.remote.hooks import Hooks
from bindings.remote.settings import parse_url
from gateway.ports.agent import AgentCallContext, Replies
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason
from gateway.protocol.events import encode
from gateway.protocol.model import Message, Part, Role, StreamResponse, TaskState

_RESERVED = ("model", "messages", "stream", "n")
_WHOLE = frozenset({"stop", "eos", "eos_token", "stop_sequence"})  # the last three are Together's and TGI's
_WANTS_A_TOOL = TaskState.FAILED, "The model asked to call a tool, and the gateway runs none"
_STOPPED_SHORT = {
    "length": (TaskState.FAILED, "The answer is incomplete: the model reached its length limit"),
    "content_filter": (TaskState.REJECTED, "The answer was stopped by the provider's content filter"),
    "tool_calls": _WANTS_A_TOOL,
    "function_call": _WANTS_A_TOOL,
}
_CUT = "The answer is incomplete: the model's reply ended before it had finished"


class OpenAiAgentSettings(BridgeSettings, frozen=True, kw_only=True):
    """A chat completions endpoint. `url` is the base that ends in /v1."""

    protocol = "openai"
    output_modes = ("text/plain",)

    model: Annotated[str, Meta(min_length=1)]
    system_prompt: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)  # added to each request, such as temperature
    history_turns: Annotated[int, Meta(ge=0, le=1000)] = 20
    history_bytes: Annotated[int, Meta(ge=0)] = 64 << 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if parse_url(self.url).path.rstrip("/").endswith("/chat/completions"):
            raise ValueError("url must be the API's base, such as http://localhost:8000/v1, without /chat/completions")
        if reserved := [key for key in _RESERVED if key in self.parameters]:
            raise ValueError(f"parameters cannot hold {reserved[0]}, which the gateway decides")

    @property
    def endpoint(self) -> URL:
        base = parse_url(self.url)
        return base.with_path(f"{base.raw_path.rstrip('/')}/chat/completions", encoded=True, keep_query=True)

    @property
    def summary(self) -> str:
        return f"Chat with the language model {self.model}."


class OpenAiAgent(Bridge):
    def __init__(self, name: str, settings: OpenAiAgentSettings, limits: WireLimits, hooks: Hooks) -> None:
        super().__init__(name, settings, limits, hooks)
        self._settings = settings
        self._system = [_said("system", settings.system_prompt)] if settings.system_prompt else []

    async def _post_for(self, call: AgentCallContext, message: Message) -> Post:
        for index, part in enumerate(message.parts):
            if part.text is None and not part.data:
                problem = "This agent takes text and data, not files"
                raise A2AError(Reason.CONTENT_TYPE_NOT_SUPPORTED, problem, field=f"message.parts[{index}]")
        settings = self._settings
        earlier = await self._earlier_turns(call) if message.context_id and settings.history_turns else []
        messages = [*self._system, *earlier, _said("user", "\n".join(_texts(message.parts)))]
        body = {**settings.parameters, "model": settings.model, "messages": messages, "stream": True}
        return Post(encode(body), JSON, accept=f"text/event-stream, {JSON}")

    async def _earlier_turns(self, call: AgentCallContext) -> list[dict[str, str]]:
        """The newest turns that fit. They go in whole pairs, since many chat templates insist that roles alternate."""
        newest_first, room = [], self._settings.history_bytes
        for task in reversed(await call.earlier(self._settings.history_turns)):
            asked = "\n".join(_texts(part for said in task.history if said.role is Role.USER for part in said.parts))
            answered = "".join(_texts(part for artifact in task.artifacts for part in artifact.parts))
            room -= len(asked.encode()) + len(answered.encode())
            if room < 0:
                break
            if answered:  # some servers refuse an empty message
                newest_first += [_said("assistant", answered), _said("user", asked)]
        return newest_first[::-1]

    async def _events(self, response: Response) -> Replies:
        limit = self._limits.max_reply_bytes
        completion, parser = _Completion(self._limits), SseParser(limit)
        while not completion.over:
            batch: list[StreamResponse] = []
            try:
                if is_json(response):  # a server that cannot stream
                    chunk, events = b"", [(b"", await response.read_all(limit))]
                else:
                    chunk = await response.read_some()
                    events = parser.feed(chunk) if chunk else parser.finish()
                completion.take(events, batch)
                if not (chunk or completion.over):
                    raise A2AError(Reason.INVALID_AGENT_RESPONSE, _CUT)
            except OutcomeUnknownError:
                raise A2AError(Reason.INVALID_AGENT_RESPONSE, _CUT) from None
            except A2AError:
                if batch:  # the tokens before the fault still count
                    yield batch
                raise
            if batch:
                yield batch


class _Piece(Struct):
    type: str = "text"
    text: str = ""


class _Delta(Struct, frozen=True):
    content: str | list[_Piece] | None = None  # Mistral's reasoning models send pieces
    refusal: str | None = None
    tool_calls: list[Any] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    message: _Delta | None = None  # in place of `delta` when the reply is not streamed
    finish_reason: str | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    error: Any = None
    message: Any = None  # of an error that is not wrapped


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_NOTHING = _Delta()


class _Completion:
    """Turns one completion's chunks into updates. Only a finish reason that says so makes the answer complete."""

    def __init__(self, limits: WireLimits) -> None:
        self.over = False
        self._limits = limits
        self._begun = self._wants_a_tool = False
        self._refusal = bytearray()

    def take(self, events: list[ServerEvent], batch: list[StreamResponse]) -> None:
        for name, data in events:
            if data.startswith(b"[DONE]"):
                raise A2AError(Reason.INVALID_AGENT_RESPONSE, _CUT)
            if name not in (b"", b"message", b"error"):
                continue
            chunk = self._decoded(name, data)
            if chunk.error or name == b"error" or (not chunk.choices and chunk.message):
                said = complaint(chunk.error or chunk.message or "it gave no reason")
                raise A2AError(Reason.INTERNAL, f"The model's server reported an error: {said}")
            if chunk.choices:
                self._take_choice(chunk.choices[0], batch)
                if self.over:
                    return

    def _decoded(self, name: bytes, data: bytes) -> _Chunk:
        try:
            return _decode_chunk(check_json(data, self._limits.max_depth))
        except (A2AError, ValueError) as error:
            if name == b"error":
                return _Chunk(message=data.decode(errors="replace"))
            if data.isspace():
                return _Chunk()
            raise unreadable(f"it is not a chat completion ({error})") from None

    def _take_choice(self, choice: _Choice, batch: list[StreamResponse]) -> None:
        delta = choice.delta or choice.message or _NOTHING
        if text := _words(delta.content) if isinstance(delta.content, list) else delta.content:
            batch.append(answer(Part(text=text), append=self._begun))
            self._begun = True
        if delta.tool_calls:
            self._wants_a_tool = True
        if delta.refusal:
            self._refusal += delta.refusal.encode()
            if len(self._refusal) > self._limits.max_reply_bytes:
                raise reply_too_large(self._limits.max_reply_bytes)
        if reason := choice.finish_reason:
            self.over = True
            self._finish("tool_calls" if self._wants_a_tool else reason, batch)

    def _finish(self, reason: str, batch: list[StreamResponse]) -> None:
        if self._refusal:
            batch.append(ending(TaskState.REJECTED, self._refusal.decode()))
        elif reason in _STOPPED_SHORT:
            batch.append(ending(*_STOPPED_SHORT[reason]))
        elif reason not in _WHOLE:
            raise A2AError(Reason.INTERNAL, f"The answer may be incomplete: the model stopped with the reason {reason}")
        else:
            if batch and (last := batch[-1].artifact_update):
                last.last_chunk = True
            else:
                batch.append(answer(Part(text=""), append=self._begun, last=True))
            batch.append(ending(TaskState.COMPLETED))


def _words(pieces: list[_Piece]) -> str:
    """Thoughts and citations are not part of the answer. Leaving out anything else would pass it off as whole."""
    for piece in pieces:
        if piece.type not in ("text", "thinking", "reference"):
            raise unreadable(f"it holds content of the type {piece.type}, and only text is carried")
    return "".join(piece.text for piece in pieces if piece.type == "text")


def _said(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _texts(parts: Iterable[Part]) -> list[str]:
    return [bytes(part.data).decode() if part.text is None else part.text for part in parts]
