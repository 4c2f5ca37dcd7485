"""The one path that every request takes, whatever its binding and operation."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from gateway.access import Offer, Policy, guest, no_credential
from gateway.agents import Origin
from gateway.callers import Caller, presented
from gateway.calls import Admitted, Call
from gateway.cards import Cards, Signer
from gateway.engine import Engine
from gateway.errors import A2AError, Reason, UnreachableError, invalid, unavailable
from gateway.events import EventStream, encode
from gateway.limits import CALLER_LIMITS, Meter, check_size
from gateway.model import AgentCard, SendMessageRequest
from gateway.observer import CANCELLED, OK, Audit, AuditRecord, Observation, Observer
from gateway.operations import Operation
from gateway.push import Webhooks
from gateway.streams import HeldStream, internal
from gateway.validation import validate
from gateway.vault import Vault, credential_place

_DENIALS = frozenset({Reason.UNAUTHENTICATED, Reason.PERMISSION_DENIED, Reason.RATE_LIMITED})
_STRANGER = guest(CALLER_LIMITS)


class _Visit(Struct):
    """What has been learned about a request so far."""

    call: Call
    operation: str
    observation: Observation | None = None
    caller: str = ""
    tenant: str = ""
    task: str = ""
    changes_state: bool = False

    def end(self, outcome: str) -> None:
        if self.observation:
            self.observation.end(self.tenant, outcome, self.task, self.caller)


class _Row(Struct, frozen=True):
    run: Callable[[Admitted, Any], Awaitable[Any]] | None  # None for the extended card, which is the front's own
    task: Callable[[Any], str] = lambda request: ""
    changes_state: bool = False
    sends: bool = False


def _table(engine: Engine, webhooks: Webhooks) -> dict[Operation, _Row]:
    return {
        Operation.SEND_MESSAGE: _Row(engine.send, lambda r: r.message.task_id, changes_state=True, sends=True),
        Operation.SEND_STREAMING_MESSAGE: _Row(
            engine.stream, lambda r: r.message.task_id, changes_state=True, sends=True
        ),
        Operation.GET_TASK: _Row(engine.get, lambda r: r.id),
        Operation.LIST_TASKS: _Row(engine.list),
        Operation.CANCEL_TASK: _Row(engine.cancel, lambda r: r.id, changes_state=True),
        Operation.SUBSCRIBE_TO_TASK: _Row(engine.subscribe, lambda r: r.id),
        Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG: _Row(webhooks.create, lambda r: r.task_id, changes_state=True),
        Operation.GET_TASK_PUSH_NOTIFICATION_CONFIG: _Row(webhooks.get, lambda r: r.task_id),
        Operation.LIST_TASK_PUSH_NOTIFICATION_CONFIGS: _Row(webhooks.list, lambda r: r.task_id),
        Operation.DELETE_TASK_PUSH_NOTIFICATION_CONFIG: _Row(webhooks.delete, lambda r: r.task_id, changes_state=True),
        Operation.GET_EXTENDED_AGENT_CARD: _Row(None),
    }


class Front:
    """Implements `Handler`. It serves nothing until it is given a policy."""

    _policy: Policy

    def __init__(
        self,
        engine: Engine,
        webhooks: Webhooks,
        vault: Vault,
        signer: Signer,
        audit: Audit,
        observer: Observer | None = None,
    ) -> None:
        self._rows = _table(engine, webhooks)
        self._webhooks = webhooks
        self._vault = vault
        self._audit = audit
        self._observer = observer
        self._cards = Cards(signer)
        self._callers = Meter("caller", engine.running_by_caller)
        self._agents = Meter("agent", engine.running_by_tenant)
        self._streams: set[HeldStream] = set()
        self.open_streams = self._agents.streams  # by tenant

    def apply(self, policy: Policy) -> None:
        """Serve by `policy` from now on, and end the streams that it would not admit."""
        self._policy = policy
        self._cards.keep_only(policy.offers)
        for stream in self._streams:
            stream.check_at(0)

    async def call(self, call: Call, operation: Operation, decode: Callable[[], Any]) -> Any:
        visit = _Visit(call, operation.value, self._observer.begin(call, operation) if self._observer else None)
        try:
            response = await self._serve(visit, operation, decode)
        except BaseException as error:
            raise self._failed(visit, error) from None
        if visit.changes_state:
            self._record(visit, OK)
        return response

    async def stream(self, call: Call, operation: Operation, decode: Callable[[], Any]) -> EventStream:
        stream: EventStream = await self.call(call, operation, decode)
        return stream

    async def card(self, call: Call, only_binding: str = "") -> AgentCard:
        visit = _Visit(call, "GetAgentCard")
        policy = self._policy
        try:
            # A public card is how a client learns to authenticate, so a stale credential must not bar it.
            try:
                caller, refusal = await policy.authenticator.authenticate(call), None
            except A2AError as error:
                if error.reason is Reason.PERMISSION_DENIED:
                    raise
                caller, refusal = None, error
            offer = policy.route(call, "", caller)
            visit.tenant, visit.caller = offer.tenant.name, caller.id if caller else ""
            if offer.private_card:
                if refusal:
                    raise refusal
                policy.authorize(offer, caller)
            return self._cards.published(await _discovered(offer), offer.listing, (), only_binding)
        except Exception as error:
            raise self._failed(visit, error) from None

    async def identify(self, call: Call) -> Caller:
        """Authenticate a visitor to one of the gateway's own pages. One without a credential is anonymous."""
        visit = _Visit(call, "Identify")
        try:
            caller = await self._policy.authenticator.authenticate(call) or _STRANGER
            visit.caller = caller.id
            self._callers.take_request(caller.id, caller.limits)
            call.counted = True
        except Exception as error:
            raise self._failed(visit, error) from None
        return caller

    def usable(self, caller: Caller) -> list[str]:
        """The names of the agents that `caller` may use, in order."""
        return self._policy.usable(caller)

    def card_for(self, caller: Caller, name: str) -> AgentCard | None:
        """The card of a usable agent, with the skills that `caller` may see; None until the agent has been seen."""
        offer = self._policy.offers[name]
        caller = self._policy.authorize(offer, caller)
        source = offer.tenant.agent.card
        return source and self._cards.published(source, offer.listing, caller.scopes)

    async def _serve(self, visit: _Visit, operation: Operation, decode: Callable[[], Any]) -> Any:
        call, policy, row = visit.call, self._policy, self._rows[operation]
        if caller := await policy.authenticator.authenticate(call):
            # Before the body is parsed, so that a flood is cheap to refuse.
            visit.caller = caller.id
            visit.tenant = call.tenant if call.tenant in policy.offers else ""
            if not call.counted:
                self._callers.take_request(caller.id, caller.limits)
        else:
            policy.check_stranger(call)
        request = decode()
        offer = policy.route(call, request.tenant, caller)
        tenant = visit.tenant = offer.tenant.name
        caller = policy.authorize(offer, caller)
        if caller.anonymous:
            visit.caller = caller.id
            self._callers.take_request(caller.id, caller.limits)
            _check_anonymous(operation, request)
        self._agents.take_request(tenant, offer.limits)
        validate(request)
        visit.task, visit.changes_state = row.task(request)[:64], row.changes_state

        if row.run is None:
            if not offer.listing.schemes.declared:
                raise A2AError(Reason.UNSUPPORTED_OPERATION, "There is no extended card, since no caller authenticates")
            response = self._cards.published(await _discovered(offer), offer.listing, caller.scopes)
        else:
            run = partial(self._send, visit, row.run, caller, offer) if row.sends else row.run
            admitted = self._admitted(visit, caller, offer)
            if operation.streaming:
                stream = await self._open(visit, caller, offer, partial(run, admitted, request))
                visit.task = stream.task_id
                stream.check_at(caller.valid_until if policy is self._policy else 0)
                return stream
            response = await run(admitted, request)
            if row.sends and response.task:
                visit.task = response.task.id
        visit.end(OK)
        return response

    def _admitted(self, visit: _Visit, caller: Caller, offer: Offer) -> Admitted:
        call, mine, agents = visit.call, caller.limits, offer.limits
        sealed = b""
        if offer.forward_credential and (credential := presented(call)):
            sealed = self._vault.seal(encode(credential), credential_place(visit.tenant, caller.id))
        origin = Origin(
            caller=caller.id,
            anonymous=caller.anonymous,
            scopes=caller.scopes,
            extensions=call.extensions,
            trace=visit.observation.trace if visit.observation else (),
            sealed_credential=sealed,
            max_task_bytes=mine.bytes_per_task if mine.bytes_per_task < agents.bytes_per_task else 0,
        )
        configs = min(mine.push_configs_per_task, agents.push_configs_per_task)
        return Admitted(offer.tenant, origin, call, max_push_configs=configs)

    async def _send(
        self,
        visit: _Visit,
        run: Callable[[Admitted, Any], Awaitable[Any]],
        caller: Caller,
        offer: Offer,
        admitted: Admitted,
        request: SendMessageRequest,
    ) -> Any:
        _check_extensions(offer.tenant.agent.card, visit.call.extensions)
        check_size(request.message, min(caller.limits.bytes_per_task, offer.limits.bytes_per_task))
        self._callers.check_tasks(caller.id, caller.limits)
        self._agents.check_tasks(visit.tenant, offer.limits)
        self._callers.sends[caller.id] += 1
        self._agents.sends[visit.tenant] += 1
        try:
            if request.configuration and (push := request.configuration.task_push_notification_config):
                admitted.push = await self._webhooks.prepare(admitted, push, request.message.task_id)
            return await run(admitted, request)
        finally:
            self._callers.sends.release(caller.id)
            self._agents.sends.release(visit.tenant)

    async def _open(
        self, visit: _Visit, caller: Caller, offer: Offer, begin: Callable[[], Awaitable[EventStream]]
    ) -> HeldStream:
        self._callers.check_streams(caller.id, caller.limits)
        self._agents.check_streams(visit.tenant, offer.limits)
        self._callers.streams[caller.id] += 1
        self._agents.streams[visit.tenant] += 1
        try:
            events = await begin()
        except BaseException:
            self._release_stream(visit)
            raise
        stream = HeldStream(events, partial(self._readmit, visit), partial(self._closed, visit))
        self._streams.add(stream)
        return stream

    def _release_stream(self, visit: _Visit) -> None:
        self._callers.streams.release(visit.caller)
        self._agents.streams.release(visit.tenant)

    def _closed(self, visit: _Visit, stream: HeldStream, outcome: str) -> None:
        self._streams.discard(stream)
        self._release_stream(visit)
        visit.end(outcome)

    async def _readmit(self, visit: _Visit) -> float:
        policy = self._policy
        try:
            caller = await policy.authenticator.authenticate(visit.call)
            # A removed agent serves its running tasks to their end, so its streams need only their credential.
            if offer := policy.offers.get(visit.tenant):
                caller = policy.authorize(offer, caller)
            caller = caller or guest(CALLER_LIMITS, visit.tenant)
            if caller.id != visit.caller:
                raise no_credential()
        except A2AError as error:
            self._record(visit, error.reason, f"The stream was ended: {error.message}")
            raise
        return caller.valid_until

    def _failed(self, visit: _Visit, error: BaseException) -> BaseException:
        """Account for a request that has failed, and give what to raise."""
        if isinstance(error, Exception) and not isinstance(error, A2AError):
            error = internal(error)
        outcome = error.reason if isinstance(error, A2AError) else CANCELLED
        if isinstance(error, A2AError) and outcome in _DENIALS:
            self._record(visit, outcome, error.message)
        elif visit.changes_state:
            self._record(visit, outcome)
        visit.end(outcome)
        return error

    def _record(self, visit: _Visit, outcome: str, denial: str = "") -> None:
        call, trace_id = visit.call, visit.observation.trace_id if visit.observation else ""
        self._audit.record(
            AuditRecord(
                visit.operation,
                outcome,
                call.binding,
                call.peer,
                visit.caller,
                visit.tenant,
                visit.task,
                denial,
                trace_id,
            )
        )


def _check_anonymous(operation: Operation, request: Any) -> None:
    if operation is Operation.GET_EXTENDED_AGENT_CARD:
        raise no_credential()
    if operation is Operation.LIST_TASKS and not request.context_id:
        raise invalid("contextId", "is required when listing tasks without a credential")


def _check_extensions(card: AgentCard | None, requested: tuple[str, ...]) -> None:
    for extension in card.capabilities.extensions if card else ():
        if extension.required and extension.uri not in requested:
            message = f"This agent requires the extension {extension.uri}; name it in the A2A-Extensions header"
            raise A2AError(Reason.EXTENSION_SUPPORT_REQUIRED, message, metadata={"extension": extension.uri})


async def _discovered(offer: Offer) -> AgentCard:
    agent = offer.tenant.agent
    if agent.card is None:
        with suppress(UnreachableError):
            await agent.reach(agent.choose())
    if card := agent.card:
        return card
    raise unavailable(f"The agent {offer.tenant.name!r} has not been reached yet, so its card is not known")
