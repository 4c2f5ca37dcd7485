"""An agent's reply of very many values is read without building them on the event loop."""

import pytest

from bindings.offload import SHORT_JOBS
from gateway.protocol.errors import A2AError, Reason
from tests.transport.quirky import DONE, answer, events, methods, result, send


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_of_many_parts_is_read_whole_in_a_child_process(quirky, dial, monkeypatch, stream):
    jobs, run = [], SHORT_JOBS.run
    monkeypatch.setattr(SHORT_JOBS, "run", lambda *job: jobs.append(job) or run(*job))
    texts = [str(number) for number in range(60_000)]
    reply = result({"task": DONE | {"artifacts": [{"artifactId": "a", "parts": [{"text": text} for text in texts]}]}})
    quirky.routes["/"] = methods(SendMessage=reply, SendStreamingMessage=events(reply))
    (event,) = await send(dial(quirky.url), stream=stream)
    assert [part.text for part in event.task.artifacts[0].parts] == texts
    assert len(jobs) == 1


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(("values", "kept"), [(1000, True), (200_000, False)])
async def test_a_huge_error_keeps_its_code_and_text(quirky, dial, status, values, kept):
    data = [1] * values
    quirky.routes["/"] = answer({"error": {"code": -32005, "message": "No PDFs", "data": data}}, status)
    with pytest.raises(A2AError) as raised:
        await send(dial(quirky.url))
    error = raised.value
    assert (error.reason, error.message) == (Reason.CONTENT_TYPE_NOT_SUPPORTED, "No PDFs")
    assert error.data == (data if kept else None)
