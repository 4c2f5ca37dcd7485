"""Damaged messages give an `A2AError` or a message that every dialect can send on: never anything else."""

import contextlib
import json
import os
from random import Random

import pytest

from bindings.cards import encode_card
from bindings.codec.generated import loose
from bindings.json_text import check_json
from gateway.protocol import model
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.operations import Operation
from gateway.protocol.validation import validate
from tests.codec.samples import DIALECTS, as_model, sample, value

pytestmark = pytest.mark.fuzz

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "500"))
NAMES = sorted(
    {name for shape in loose.Loose.__subclasses__() for name in shape.__struct_encode_fields__}
    - {loose.GATHERED}  # which no peer can know
    | {"security", "additionalInterfaces", "preferredTransport", model.EXTRA}
)
ODD = [
    None,
    "",
    0,
    -1,
    2**70,
    1.5,
    True,
    [],
    {},
    [None],
    [{}],
    [[]],
    "text",
    "task",
    "\ud800",
    {"data_part_compat": True},
]
WEIGHTED = [
    *Operation,
    *[Operation.SEND_MESSAGE, Operation.SEND_STREAMING_MESSAGE, Operation.GET_EXTENDED_AGENT_CARD] * 4,
]


def containers(node):
    if isinstance(node, dict | list):
        yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from containers(child)


def reshaped(data, rng):
    document = [json.loads(data)]
    for _ in range(rng.randint(1, 3)):
        nodes = list(containers(document))
        node = rng.choice(nodes)
        other = json.loads(json.dumps(rng.choice([rng.choice(ODD), rng.choice(nodes), value(rng, 1)])))
        if isinstance(node, list):
            node[rng.randrange(len(node) or 1) :] = [other]
        elif node and rng.random() < 0.7:
            key = rng.choice(list(node))
            moved = node.pop(key)
            node.update(rng.choice([{}, {key: other}, {rng.choice(NAMES): moved}]))
        else:
            node[rng.choice(NAMES)] = other
    return json.dumps(document[0], indent=rng.choice([None, None, 1])).encode()


def corrupted(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 9])] = rng.randbytes(rng.choice([0, 1, 1]))
    return bytes(data)


def pass_on(operation, message, is_request):
    text = encode(message)
    assert b"\n" not in text
    json.loads(text)
    for name, dialect in DIALECTS.items():
        if operation is Operation.LIST_TASKS and name.endswith("0.3"):
            continue
        with contextlib.suppress(A2AError) if name.startswith("grpc") else contextlib.nullcontext():
            written = (dialect.encode_request if is_request else dialect.encode_response)(operation, message)
            if is_request:
                dialect.decode_request(operation, written)
            elif not isinstance(message, model.AgentCard):
                dialect.read(operation.response, written)


@pytest.mark.parametrize("name", DIALECTS)
def test_damaged_messages(name):
    dialect, binary, accepted = DIALECTS[name], name.startswith("grpc"), 0
    for seed in range(EXAMPLES):
        rng = Random(f"{name} {seed}")
        operation = rng.choice(WEIGHTED)
        if operation is Operation.LIST_TASKS and name.endswith("0.3"):
            continue
        is_request = rng.random() < 0.5 or operation is Operation.DELETE_TASK_PUSH_NOTIFICATION_CONFIG
        kind = operation.request if is_request else operation.response
        message = as_model(kind, sample(kind, rng))
        data = dialect.encode_request(operation, message) if is_request else dialect.write(message)
        if kind is model.AgentCard and not binary:
            data = encode_card(message)
        data = corrupted(data, rng) if binary or rng.random() < 0.2 else reshaped(data, rng)
        try:
            data = data if binary else check_json(data, 100)
            if is_request:
                validate(message := dialect.decode_request(operation, data))
            else:
                message = dialect.decode_response(operation, data)
        except A2AError as error:
            assert error.reason is not Reason.INTERNAL
            assert error.message.encode()
        else:
            accepted += 1
            pass_on(operation, message, is_request)
    assert EXAMPLES / 20 < accepted < EXAMPLES
