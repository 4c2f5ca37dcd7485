"""What 0.3 has no direct way to say, and the conventions by which the official SDKs say it anyway."""

import binascii
import re
import uuid

from msgspec import Raw

from bindings.codec.extras import members
from bindings.codec.leaves import is_object
from gateway.protocol.errors import invalid
from gateway.protocol.events import encode
from gateway.protocol.model import ABSENT, Part, SendMessageRequest, TaskPushNotificationConfig

_WRAPPED = "data_part_compat"
_TRUE = Raw(b"true")
_BASE64_LIKE = re.compile(rb"[\w+/=\r\n-]*")
_CONFIG_NAME = re.compile(r"tasks/([^/]*)(?:/pushNotificationConfigs(?:/(.*))?)?", re.DOTALL)


def wrap_data(part: Part) -> tuple[Raw, Raw]:
    """A data part's data and metadata. Only an object fits, so anything else goes inside one and is flagged."""
    if is_object(part.data):
        return part.data, part.metadata
    metadata = members(part.metadata) if part.metadata else {}
    return Raw(b'{"value":%b}' % part.data), Raw(encode(metadata | {_WRAPPED: _TRUE}))


def unwrap_data(part: Part) -> None:
    if _WRAPPED.encode() in bytes(part.metadata) and is_object(part.data):
        metadata, data = members(part.metadata), members(part.data)
        if metadata.pop(_WRAPPED, None) == _TRUE and list(data) == ["value"]:
            part.data, part.metadata = data["value"], Raw(encode(metadata)) if metadata else ABSENT


def write_file(content: bytes, raw_file_bytes: bool) -> bytes:
    return content if raw_file_bytes else binascii.b2a_base64(content, newline=False)


def read_file(content: bytes, raw_file_bytes: bool) -> bytes:
    """The proto's bytes hold base64 text for most SDKs, and the file itself for JavaScript's.

    What cannot be base64 in any variant is certainly the file. What only resembles it is refused, not guessed at.
    """
    if raw_file_bytes:
        return content
    try:
        return binascii.a2b_base64(content, strict_mode=True)
    except binascii.Error:
        if _BASE64_LIKE.fullmatch(content):
            raise invalid("fileWithBytes", "must hold the file as padded, standard base64 text") from None
        return content


def config_name(task_id: str, config_id: str) -> str:
    return f"tasks/{task_id}/pushNotificationConfigs/{config_id}"


def split_name(name: str) -> tuple[str, str]:
    """The task's id and the config's id in a resource name. Either may be empty."""
    match = _CONFIG_NAME.fullmatch(name)
    return (match[1], match[2] or "") if match else ("", "")


def fill_from_name(config: TaskPushNotificationConfig, name: str) -> TaskPushNotificationConfig:
    task_id, config_id = split_name(name)
    config.task_id = config.task_id or task_id
    if not config.id and config_id != "None":  # what Python's SDK puts in the name of a config without an id
        config.id = config_id
    return config


def mint_message_id(request: SendMessageRequest) -> SendMessageRequest:
    """Tutorials leave the id out."""
    if not request.message.message_id:
        request.message.message_id = str(uuid.uuid4())
    return request
