"""The deadlines of a turn at the agent, and of a task that waits for input.

Both follow from stored times, so whichever process has the run sets the same timer. A task that waits for input has no
run: the coordinator adopts it once it is overdue, and its deadline passes here like any other.
"""

from gateway.engine.run.machine.actions import abort
from gateway.engine.run.machine.effects import Timer
from gateway.engine.run.machine.state import Delivery, RunState
from gateway.protocol.lifecycle import AUTH_REQUIRED, SUBMITTED, TERMINAL, WORKING
from gateway.protocol.model import TaskState

_AT_AGENT = (Delivery.MARKING, Delivery.SENDING, Delivery.TRACING)


def advance(run: RunState) -> None:
    run_timeout, input_timeout, deadline = run.settings.run_timeout, run.settings.input_timeout, 0.0
    run.busy_since = (run.busy_since or run.now) if run_timeout and _agent_is_busy(run) else 0
    if run_timeout and run.busy_since:
        deadline = run.busy_since + run_timeout
        if deadline <= run.now:
            reason = f"The agent did not finish within {run_timeout:g} s (timeouts.run), so its work was canceled"
            abort(run, TaskState.FAILED, reason)
    elif input_timeout and run.question and run.delivery is Delivery.IDLE and not run.waiting:
        deadline = run.waiting_since + input_timeout
        if deadline <= run.now:
            awaited = "authorization" if run.task is AUTH_REQUIRED else "input"
            abort(run, TaskState.CANCELED, f"Canceled: no {awaited} came within {input_timeout:g} s (timeouts.input)")
    if deadline <= run.now:
        run.stop_timer(Timer.DEADLINE)
    elif deadline != run.deadline or Timer.DEADLINE not in run.timers:
        run.start_timer(Timer.DEADLINE, deadline - run.now)
    run.deadline = deadline


def _agent_is_busy(run: RunState) -> bool:
    if run.task in TERMINAL:
        return False
    at_work = run.task in (SUBMITTED, WORKING) and (run.delivery is Delivery.IDLE or run.mid_work)
    return at_work or run.delivery in _AT_AGENT
