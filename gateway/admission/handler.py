"""The one path that every request takes, whatever its binding and operation."""

from collections.abc import Awaitable, Callable
from functools import partial
from types import CoroutineType
from typing import Any

from msgspec import Struct

from gateway.admission.access import Policy, TenantPolicy, guest, no_credential
from gateway.admission.anonymous import check_anonymous
from gateway.admission.callers import ANONYMOUS, Caller, account_of
from gateway.admission.cards import Cards, Signer, standard_part
from gateway.admission.discovery import discovered, explained, extended_card
from gateway.admission.forwarding import sealed_credential, sealed_headers
from gateway.admission.limits import CALLER_LIMITS, Meter, check_size
from gateway.admission.streams import HeldStream, internal
from gateway.capacity.memory import BUDGET
from gateway.capacity.pacing import Pacer
from gateway.capacity.turns import CALLER
from gateway.engine.service import Engine
from gateway.ports.calls import Admitted, Call
from gateway.ports.observer import CANCELLED, OK, Audit, AuditRecord, Observation, Observer
from gateway.ports.vault import Vault
from gateway.protocol.commands import Origin
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import EventStream
from gateway.protocol.model import AgentCard, SendMessageRequest
from gateway.protocol.operations import Operation
from gateway.protocol.validation import validate
from gateway.webhooks.configs import Webhooks

_DENIALS = frozenset({Reason.UNAUTHENTICATED, Reason.PERMISSION_DENIED, Reason.RATE_LIMITED})
_STRANGER = guest(CALLER_LIMITS)


class RequestContext(Struct):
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


class RequestHandler:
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
        self._pacer = Pacer()
        self._streams: set[HeldStream] = set()
        self.open_streams = self._agents.streams  # by tenant

    def apply(self, policy: Policy) -> None:
        """Serve by `policy` from now on, and end the streams that it would not admit."""
        self._policy = policy
        self._cards.keep_only(policy.tenants)
        for stream in self._streams:
            stream.check_at(0)

    async def call(self, call: Call, operation: Operation, decode: Callable[[], Any]) -> Any:
        context = RequestContext(
            call, operation.value, self._observer.begin(call, operation) if self._observer else None
        )
        try:
            response = await self._serve(context, operation, decode)
        except BaseException as error:
            raise self._failed(context, error) from None
        if context.changes_state:
            self._record(context, OK)
        return response

    async def stream(self, call: Call, operation: Operation, decode: Callable[[], Any]) -> EventStream:
        stream: EventStream = await self.call(call, operation, decode)
        return stream

    async def card(self, call: Call, only_binding: str = "") -> AgentCard:
        context = RequestContext(call, "GetAgentCard")
        policy = self._policy
        try:
            # A public card is how a client learns to authenticate, so a stale credential must not bar it.
            try:
                caller, refusal = await policy.authenticator.authenticate(call), None
            except A2AError as error:
                if error.reason is Reason.PERMISSION_DENIED:
                    raise
                caller, refusal = None, error
            tenant_policy = policy.route(call, "", caller, refusal)
            context.tenant, context.caller = tenant_policy.tenant.name, caller.id if caller else ""
            if tenant_policy.private_card:
                if refusal:
                    raise refusal
                policy.authorize(tenant_policy, caller)
            source, bearer = await discovered(tenant_policy), "authorization" in call.headers
            return self._cards.published(source, tenant_policy.listing, (), only_binding, bearer=bearer)
        except Exception as error:
            raise self._failed(context, error) from None

    async def identify(self, call: Call) -> Caller:
        """Authenticate a visitor to one of the gateway's own pages. One without a credential is anonymous."""
        context = RequestContext(call, "Identify")
        try:
            caller = await self._policy.authenticator.authenticate(call) or _STRANGER
            context.caller = caller.id
            self._callers.take_request(caller.account or caller.id, caller.limits)
            call.counted = True
        except Exception as error:
            raise self._failed(context, error) from None
        return caller

    async def name_caller(self, call: Call) -> str:
        """Whose share of the process a call uses. A bad credential is refused later, when the call is admitted."""
        try:
            caller = await self._policy.authenticator.authenticate(call)
        except A2AError:
            caller = None
        return _share_of(caller)

    def usable(self, caller: Caller) -> list[str]:
        """The names of the agents that `caller` may use, in order."""
        return self._policy.usable(caller)

    def challenge(self, call: Call, caller: Caller) -> None:
        """Refuse `caller` if signing in, or another scope, is what it lacks to use the call's tenant."""
        context = RequestContext(call, "Identify", caller=caller.id)
        try:
            tenant_policy = self._policy.route(call, "", None if caller.anonymous else caller)
            context.tenant = tenant_policy.tenant.name
            self._policy.authorize(tenant_policy, caller)
        except A2AError as error:
            if error.challenge:  # any other refusal is left to the operation, so that it is audited once
                raise self._failed(context, error) from None

    def card_for(self, caller: Caller, name: str) -> AgentCard | None:
        """The card of a usable agent, with the skills that `caller` may see; None until the agent has been seen."""
        tenant_policy = self._policy.tenants[name]
        caller = self._policy.authorize(tenant_policy, caller)
        source = tenant_policy.tenant.agent.card
        return source and standard_part(self._cards.published(source, tenant_policy.listing, caller.scopes))

    async def _serve(self, context: RequestContext, operation: Operation, decode: Callable[[], Any]) -> Any:
        call, policy, row = context.call, self._policy, self._rows[operation]
        if caller := await policy.authenticator.authenticate(call):
            # Before the body is parsed, so that a flood is cheap to refuse.
            context.caller = caller.id
            context.tenant = call.tenant if call.tenant in policy.tenants else ""
            if not call.counted:
                self._callers.take_request(caller.account or caller.id, caller.limits)
        else:
            policy.check_stranger(call)
        CALLER.set(account := _share_of(caller))
        await self._pacer.start(account, delayed=call.binding == "GRPC")
        if row.sends or operation.streaming:
            BUDGET.check()
        if isinstance(request := decode(), CoroutineType):
            request = await request
        tenant_policy = policy.route(call, request.tenant, caller)
        tenant = context.tenant = tenant_policy.tenant.name
        caller = policy.authorize(tenant_policy, caller)
        if caller.anonymous:
            context.caller = caller.id
            self._callers.take_request(caller.account or caller.id, caller.limits)
        self._agents.take_request(tenant, tenant_policy.limits)
        validate(request)
        if caller.anonymous:
            check_anonymous(call, operation, request)
        context.task, context.changes_state = row.task(request)[:64], row.changes_state

        admitted = self._admitted(context, caller, tenant_policy)
        if row.run is None:
            response = await extended_card(self._cards, tenant_policy, admitted.origin)
        else:
            run = partial(self._send, context, row.run, caller, tenant_policy) if row.sends else row.run
            if operation.streaming:
                stream = await self._open(context, caller, tenant_policy, partial(run, admitted, request))
                context.task = stream.task_id
                stream.check_at(caller.valid_until if policy is self._policy else 0)
                return stream
            response = await run(admitted, request)
            if row.sends and response.task:
                context.task = response.task.id
        context.end(OK)
        return response

    def _admitted(self, context: RequestContext, caller: Caller, tenant_policy: TenantPolicy) -> Admitted:
        call, mine, agents = context.call, caller.limits, tenant_policy.limits
        forwarded = tenant_policy.forward_headers
        origin = Origin(
            caller=caller.id,
            anonymous=caller.anonymous,
            scopes=caller.scopes,
            priority=caller.priority,
            account=caller.account,
            extensions=call.extensions,
            trace=context.observation.trace if context.observation else (),
            sealed_credential=sealed_credential(self._vault, call, context.tenant, caller.id)
            if tenant_policy.forward_credential
            else b"",
            sealed_headers=sealed_headers(self._vault, call, context.tenant, caller.id, forwarded)
            if forwarded
            else b"",
            max_task_bytes=mine.bytes_per_task if mine.bytes_per_task < agents.bytes_per_task else 0,
        )
        configs = min(mine.push_configs_per_task, agents.push_configs_per_task)
        return Admitted(tenant_policy.tenant, origin, call, max_push_configs=configs, max_wait=caller.max_wait)

    async def _send(
        self,
        context: RequestContext,
        run: Callable[[Admitted, Any], Awaitable[Any]],
        caller: Caller,
        tenant_policy: TenantPolicy,
        admitted: Admitted,
        request: SendMessageRequest,
    ) -> Any:
        check_size(request.message, min(caller.limits.bytes_per_task, tenant_policy.limits.bytes_per_task))
        account = caller.account or caller.id
        self._callers.check_tasks(account, caller.limits)
        self._agents.check_tasks(context.tenant, tenant_policy.limits)
        self._callers.sends[account] += 1
        self._agents.sends[context.tenant] += 1
        try:
            if request.configuration and (push := request.configuration.task_push_notification_config):
                admitted.push = await self._webhooks.prepare(admitted, push, request.message.task_id)
            return await run(admitted, request)
        except A2AError as error:
            raise explained(error, tenant_policy) from None
        finally:
            self._callers.sends.release(account)
            self._agents.sends.release(context.tenant)

    async def _open(
        self,
        context: RequestContext,
        caller: Caller,
        tenant_policy: TenantPolicy,
        begin: Callable[[], Awaitable[EventStream]],
    ) -> HeldStream:
        account = account_of(context.caller)
        self._callers.check_streams(account, caller.limits)
        self._agents.check_streams(context.tenant, tenant_policy.limits)
        self._callers.streams[account] += 1
        self._agents.streams[context.tenant] += 1
        try:
            events = await begin()
        except BaseException:
            self._release_stream(context)
            raise
        stream = HeldStream(events, partial(self._readmit, context), partial(self._closed, context))
        self._streams.add(stream)
        return stream

    def _release_stream(self, context: RequestContext) -> None:
        self._callers.streams.release(account_of(context.caller))
        self._agents.streams.release(context.tenant)

    def _closed(self, context: RequestContext, stream: HeldStream, outcome: str) -> None:
        self._streams.discard(stream)
        self._release_stream(context)
        context.end(outcome)

    async def _readmit(self, context: RequestContext) -> float:
        policy = self._policy
        try:
            caller = await policy.authenticator.authenticate(context.call)
            # A removed agent serves its running tasks to their end, so its streams need only their credential.
            if tenant_policy := policy.tenants.get(context.tenant):
                caller = policy.authorize(tenant_policy, caller)
            caller = caller or guest(CALLER_LIMITS, context.tenant)
            if caller.id != context.caller:
                raise no_credential()
        except A2AError as error:
            self._record(context, error.reason, f"The stream was ended: {error.message}")
            raise
        return caller.valid_until

    def _failed(self, context: RequestContext, error: BaseException) -> BaseException:
        """Account for a request that has failed, and give what to raise."""
        if isinstance(error, Exception) and not isinstance(error, A2AError):
            error = internal(error)
        outcome = error.reason if isinstance(error, A2AError) else CANCELLED
        if isinstance(error, A2AError) and outcome in _DENIALS:
            self._record(context, outcome, error.message)
        elif context.changes_state:
            self._record(context, outcome)
        context.end(outcome)
        return error

    def _record(self, context: RequestContext, outcome: str, denial: str = "") -> None:
        call, trace_id = context.call, context.observation.trace_id if context.observation else ""
        self._audit.record(
            AuditRecord(
                context.operation,
                outcome,
                call.binding,
                call.peer,
                context.caller,
                context.tenant,
                context.task,
                denial,
                trace_id,
            )
        )


def _share_of(caller: Caller | None) -> str:
    return (caller.account or caller.id) if caller else ANONYMOUS
