"""The one reader of JSON that is not canonical. It goes by a message's shape, whichever version was agreed.

One msgspec call fills a loose message that has room for every spelling, and the generated `Spellings` moves that into
the model. The overrides here are for shapes that differ by more than a name. `data` and `metadata` are never opened.
"""

import math
from typing import Any

import msgspec
from msgspec import Raw

from bindings.codec import extras, leaves
from bindings.codec.generated import loose
from bindings.codec.generated.spellings import METHODS, Spellings
from bindings.codec.leaves import FieldError
from gateway.protocol import model
from gateway.protocol.errors import A2AError, Reason, invalid
from gateway.protocol.model import ABSENT
from gateway.protocol.operations import Operation

_LOOSE: dict[type, type] = {kind: getattr(loose, kind.__name__) for kind in METHODS}
_LOOSE[model.SendMessageResponse] = loose.StreamResponse
# Not strict, because ProtoJSON and query strings may spell numbers and booleans as strings.
_DECODERS = {kind: msgspec.json.Decoder(shape | None, strict=False) for kind, shape in _LOOSE.items()}
_LISTS = {model.ListTasksResponse: b"tasks", model.ListTaskPushNotificationConfigsResponse: b"configs"}
_REQUESTS = {operation.request for operation in Operation}
_MAX_GATHERED = 60_000
_BLANK = (leaves.NULL, Raw(b'""'), Raw(b"{}"))


class Normaliser(Spellings):
    def __init__(self) -> None:
        self._convert = {kind: getattr(self, method) for kind, method in METHODS.items()}

    def read(self, kind: type, body: bytes) -> Any:
        """Raises INVALID_PARAMS with the path of the field at fault, or PARSE_ERROR."""
        if kind in _LISTS and bytes(body).lstrip().startswith(b"["):
            body = b'{"%b":%b}' % (_LISTS[kind], body)
        try:
            message = (_loose(kind, body) if body else None) or _LOOSE[kind]()
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$.")
            raise _refusal(path.rstrip("`"), f"is malformed: {problem.replace(' | null', '')}") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise A2AError(Reason.PARSE_ERROR, f"The body is not valid JSON: {error}") from None
        try:
            return self._convert[kind](message)
        except FieldError as error:
            raise _refusal((error.path(message) or "").lstrip("."), error.problem) from None

    def part(self, m: loose.Part) -> model.Part:
        part = Spellings.part(self, m)
        if file := m.file:
            self._file(file, part)
        if (part.text is not None) + (part.raw is not None) + (part.url is not None) + bool(part.data) != 1:
            _keep_one_content(m, part)
        return part

    def _file(self, m: loose.File, part: model.Part) -> None:
        if m.bytes is not None:
            part.raw = part.raw or leaves.binary(m.bytes, m, "bytes")
        if (content := m.fileWithBytes if m.fileWithBytes is not None else m.file_with_bytes) is not None:
            part.raw = part.raw or self.file_with_bytes(leaves.binary(content, m, "fileWithBytes"))
        for url in (m.uri, m.fileWithUri, m.file_with_uri):
            if url is not None:
                part.url = part.url or url
        part.filename = part.filename or m.name or ""
        part.media_type = part.media_type or m.mimeType or m.mime_type or ""

    def file_with_bytes(self, content: bytes) -> bytes:
        return content

    def task(self, m: loose.Task) -> model.Task:
        return Spellings.task(self, m.task or m)

    def stream_response(self, m: Any) -> model.StreamResponse:
        if m.artifact:
            return model.StreamResponse(artifact_update=self.task_artifact_update_event(m))
        if m.status:
            kind = m.kind or m.type
            if kind == "status-update" or (kind != "task" and not m.id and _looks_like_update(m)):
                return model.StreamResponse(status_update=self.task_status_update_event(m))
            return model.StreamResponse(task=self.task(m))
        if m.parts is not None or m.content is not None:
            return model.StreamResponse(message=self.message(m))
        event = Spellings.stream_response(self, m)
        if bool(event.task) + bool(event.message) + bool(event.status_update) + bool(event.artifact_update) != 1:
            raise FieldError(m, "", "is not one task, message, status update or artifact update")
        return event

    def send_message_response(self, m: Any) -> model.SendMessageResponse:
        event = self.stream_response(m)
        if update := event.status_update:
            event.task = model.Task(id=update.task_id, context_id=update.context_id, status=update.status)
            event.task.metadata, event.task.extra = update.metadata, update.extra
        return model.SendMessageResponse(task=event.task, message=event.message)

    def send_message_configuration(self, m: loose.SendMessageConfiguration) -> model.SendMessageConfiguration:
        configuration = super().send_message_configuration(m)
        configuration.return_immediately |= m.blocking is False
        return configuration

    def authentication_info(self, m: loose.AuthenticationInfo) -> model.AuthenticationInfo:
        info = super().authentication_info(m)
        info.scheme = info.scheme or next(iter(m.schemes or ()), "")
        return info

    def task_push_notification_config(self, m: loose.TaskPushNotificationConfig) -> model.TaskPushNotificationConfig:
        """The .NET SDK and 0.3 nest the webhook inside what names its task."""
        outer = super().task_push_notification_config(m)
        if not (nested := m.pushNotificationConfig or m.push_notification_config or m.config):
            return outer
        config = self.task_push_notification_config(nested)
        config.tenant = outer.tenant or config.tenant
        config.task_id = outer.task_id or config.task_id
        config.id = config.id or m.configId or m.config_id or outer.id
        return config


def _loose(kind: type, body: bytes) -> Any:
    try:
        return _DECODERS[kind].decode(body)
    except msgspec.ValidationError as error:
        if "unknown field" not in str(error):
            raise
    gatherer = extras.Gatherer(_MAX_GATHERED if kind in _REQUESTS else math.inf)
    return _DECODERS[kind].decode(gatherer.gathered(msgspec.json.decode(body, type=Raw), _LOOSE[kind]))


def _looks_like_update(m: loose.StreamResponse) -> bool:
    return bool(m.taskId or m.task_id or m.final is not None) and not m.artifacts and not m.history


def _keep_one_content(m: loose.Part, part: model.Part) -> None:
    """Some producers fill every member of a part. Keep the one that says something, or else the one its kind names."""
    present = [name for name in ("text", "raw", "url") if getattr(part, name) is not None]
    filled = [name for name in present if getattr(part, name)]
    if part.data:
        present.append("data")
        filled += ["data"] * (part.data not in _BLANK)
    if len(filled) > 1 or not present:
        raise FieldError(m, "", "must hold exactly one of a text, a file's bytes, a file's address or data")
    named = {"data": ("data",), "file": ("raw", "url")}.get(m.kind or m.type or "", ())
    kept = (filled or [name for name in present if name in named] or present)[0]
    for name in present:
        if name != kept:
            setattr(part, name, ABSENT if name == "data" else None)


def _refusal(path: str, problem: str) -> A2AError:
    return invalid(path, problem) if path else A2AError(Reason.INVALID_PARAMS, f"The content {problem}")
