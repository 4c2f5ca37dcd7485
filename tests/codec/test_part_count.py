import pytest

from bindings.dialects import dialects
from gateway.protocol.errors import A2AError
from gateway.protocol.model import Message, Part, Role, SendMessageRequest
from gateway.protocol.operations import Operation
from gateway.protocol.validation import MAX_ITEMS, validate


def send(parts, **fields):
    return SendMessageRequest(message=Message(message_id="m", role=Role.USER, parts=[Part(text="x")] * parts, **fields))


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
def test_a_message_of_too_many_parts_is_refused_while_decoding(binding, version):
    dialect, operation = getattr(dialects(), binding)[version], Operation.SEND_MESSAGE
    largest = dialect.decode_request(operation, dialect.encode_request(operation, send(MAX_ITEMS)))
    assert len(largest.message.parts) == MAX_ITEMS
    with pytest.raises(A2AError, match=r"message\.parts must have at most 10000 items"):
        dialect.decode_request(operation, dialect.encode_request(operation, send(MAX_ITEMS + 1)))


def test_every_list_in_a_request_has_the_same_limit():
    with pytest.raises(A2AError, match=r"message\.referenceTaskIds must have at most"):
        validate(send(1, reference_task_ids=["t"] * (MAX_ITEMS + 1)))
