"""A task's push notification configs: the four operations, and the config that comes inline with a send."""

import re
from collections.abc import Callable
from typing import Protocol

import msgspec
from msgspec.structs import replace

from gateway.ports.calls import Admitted
from gateway.ports.vault import UnsealError, Vault
from gateway.protocol import ids
from gateway.protocol.commands import PushRecord
from gateway.protocol.errors import A2AError, Reason, invalid, task_not_found
from gateway.protocol.events import encode
from gateway.protocol.model import (
    DeleteTaskPushNotificationConfigRequest,
    GetTaskPushNotificationConfigRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTaskPushNotificationConfigsResponse,
    TaskPushNotificationConfig,
)
from gateway.protocol.records import Key

MAX_FIELD_LENGTH = 8192

_INLINE = "configuration.taskPushNotificationConfig."
_HEADER_VALUE = re.compile(r"[ -~]*")
_SCHEME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Webhook(msgspec.Struct, array_like=True):
    """What a record holds. Notifications are written in the protocol version that registered the config."""

    config: TaskPushNotificationConfig
    version: str


_decode = msgspec.json.Decoder(Webhook).decode


def _place(tenant: str, caller: str, config_id: str) -> bytes:
    # The task's id is not part of it: an inline config is sealed before its task has one.
    return f"push\0{tenant}\0{caller}\0{config_id}".encode()


def unseal(vault: Vault, tenant: str, caller: str, record: PushRecord) -> Webhook:
    return _decode(vault.open(record.sealed, _place(tenant, caller, record.id)))


class PushConfigs(Protocol):
    async def records(self, key: Key, caller: str) -> list[PushRecord] | None:
        """The task's configs in order of id, or None if the caller has no such task."""

    async def put(self, key: Key, record: PushRecord) -> None:
        """Add or replace a config. A new one is owed the events to come, or the last one if the task has ended."""

    async def remove(self, key: Key, config_id: str) -> None: ...


class Webhooks:
    """`url_problem` says what is wrong with a config's URL, if anything. `on_delete` stops a delivery under way."""

    def __init__(
        self,
        configs: PushConfigs,
        vault: Vault,
        url_problem: Callable[[TaskPushNotificationConfig], str | None],
        on_delete: Callable[[Key, str], None],
    ) -> None:
        self._configs = configs
        self._vault = vault
        self._url_problem = url_problem
        self._on_delete = on_delete

    async def prepare(self, admitted: Admitted, config: TaskPushNotificationConfig, task_id: str = "") -> PushRecord:
        """Check and seal a send's inline config. `task_id` is set on a follow-up.

        A follow-up's config is added here, whatever becomes of the message, since only that keeps to the limit.
        """
        # SDK clients repeat their config on every turn. One id for one URL keeps that from adding a webhook each time.
        config_id = config.id or ids.derive(admitted.tenant.name, admitted.origin.caller, config.url)
        record = self._seal(admitted, replace(config, id=config_id), _INLINE)
        if task_id and await self._is_new(admitted, task_id, config_id):
            await self._add(admitted, task_id, record)
        return record

    async def create(self, admitted: Admitted, request: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
        task_id = request.task_id
        if not task_id:
            raise invalid("taskId", "is required")
        # In 0.3 a config without an id is the task's default one, which setting again replaces.
        config = replace(request, id=request.id or (task_id if admitted.call.version == "0.3" else ids.mint()))
        record = self._seal(admitted, config, "")
        if await self._is_new(admitted, task_id, config.id):
            await self._add(admitted, task_id, record)
        else:
            await self._configs.put(Key(admitted.tenant.name, task_id), record)
        return config

    async def get(
        self, admitted: Admitted, request: GetTaskPushNotificationConfigRequest
    ) -> TaskPushNotificationConfig:
        records = await self._records(admitted, request.task_id)
        found = [record for record in records if record.id == request.id]
        if not found and admitted.call.version == "0.3" and request.id == request.task_id:
            found = records  # 0.3 lets a client name no config
        if not found:
            message = f"Task {request.task_id} has no push notification config {request.id}"
            raise A2AError(Reason.TASK_NOT_FOUND, message, metadata={"taskId": request.task_id})
        return self._open(admitted, request.task_id, found[0])

    async def delete(self, admitted: Admitted, request: DeleteTaskPushNotificationConfigRequest) -> None:
        await self._records(admitted, request.task_id)
        key = Key(admitted.tenant.name, request.task_id)
        await self._configs.remove(key, request.id)
        self._on_delete(key, request.id)

    async def _records(self, admitted: Admitted, task_id: str) -> list[PushRecord]:
        records = await self._configs.records(Key(admitted.tenant.name, task_id), admitted.origin.caller)
        if records is None:
            raise task_not_found(task_id)
        return records

    async def _is_new(self, admitted: Admitted, task_id: str, config_id: str) -> bool:
        """Whether the config is new to the task. Raises if it is, and the task has as many as it may."""
        records = await self._records(admitted, task_id)
        is_new = all(record.id != config_id for record in records)
        if is_new and len(records) >= admitted.max_push_configs:
            raise _too_many(admitted)
        return is_new

    async def _add(self, admitted: Admitted, task_id: str, record: PushRecord) -> None:
        key = Key(admitted.tenant.name, task_id)
        await self._configs.put(key, record)
        # Requests that run side by side all find room. Each sees here those that committed before it.
        if len(await self._records(admitted, task_id)) > admitted.max_push_configs:
            await self._configs.remove(key, record.id)
            raise _too_many(admitted)

    def _seal(self, admitted: Admitted, config: TaskPushNotificationConfig, at: str) -> PushRecord:
        headers = {"token": config.token}
        if authentication := config.authentication:
            if not _SCHEME.fullmatch(authentication.scheme):
                raise invalid(at + "authentication.scheme", "must be an HTTP authentication scheme, such as Bearer")
            headers["authentication.scheme"] = authentication.scheme
            headers["authentication.credentials"] = authentication.credentials
        for field, value in {"url": config.url, **headers}.items():
            if len(value) > MAX_FIELD_LENGTH:
                raise invalid(at + field, f"must be at most {MAX_FIELD_LENGTH} characters long")
            if field in headers and not _HEADER_VALUE.fullmatch(value):
                raise invalid(at + field, "must be printable ASCII, since it is sent as an HTTP header")
        if problem := self._url_problem(config):
            raise invalid(at + "url", problem)
        plain = encode(Webhook(replace(config, tenant="", task_id=""), admitted.call.version))
        place = _place(admitted.tenant.name, admitted.origin.caller, config.id)
        return PushRecord(config.id, self._vault.seal(plain, place))

    def _open(self, admitted: Admitted, task_id: str, record: PushRecord) -> TaskPushNotificationConfig:
        try:
            webhook = unseal(self._vault, admitted.tenant.name, admitted.origin.caller, record)
        except UnsealError:
            message = f"Push notification config {record.id} was encrypted with a key that the gateway no longer has"
            raise A2AError(Reason.INTERNAL, message) from None
        return replace(webhook.config, task_id=task_id)

    # Last, because from here on the name hides the built-in type in annotations.
    async def list(
        self, admitted: Admitted, request: ListTaskPushNotificationConfigsRequest
    ) -> ListTaskPushNotificationConfigsResponse:
        records = await self._records(admitted, request.task_id)
        if request.page_size < 0:
            raise invalid("pageSize", "must not be negative")
        try:
            after = bytes.fromhex(request.page_token).decode()
        except ValueError:
            raise invalid("pageToken", "is not a token that this gateway gave out") from None
        rest = [record for record in records if record.id > after]
        page = rest[: request.page_size or None]
        return ListTaskPushNotificationConfigsResponse(
            configs=[self._open(admitted, request.task_id, record) for record in page],
            next_page_token=page[-1].id.encode().hex() if len(page) < len(rest) else "",
        )


def _too_many(admitted: Admitted) -> A2AError:
    message = f"A task may have at most {admitted.max_push_configs} push notification configs: delete one first"
    return A2AError(Reason.RATE_LIMITED, message)
