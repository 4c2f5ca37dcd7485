"""Data, metadata and files: what arrives is what was sent, or the error says why it cannot be."""

import json

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from a2a.types import a2a_pb2
from google.protobuf.struct_pb2 import Value
from msgspec import Raw

from bindings.codec import values
from bindings.dialects import dialects
from gateway.protocol import model
from gateway.protocol.errors import Reason
from gateway.protocol.operations import Operation
from tests.codec.samples import DIALECTS, plain, refusal, request, sending
from tests.harness import eventually

SEND = Operation.SEND_MESSAGE
each_grpc = pytest.mark.parametrize("dialect", ["grpc 1.0", "grpc 0.3"])


def holding(**part):
    return model.SendMessageRequest(
        message=model.Message(message_id="m", role=model.Role.USER, parts=[model.Part(**part)])
    )


def through(dialect, **part):
    return (
        DIALECTS[dialect].decode_request(SEND, DIALECTS[dialect].encode_request(SEND, holding(**part))).message.parts[0]
    )


def nested(levels, opening=b'{"a":', closing=b"}"):
    return Raw(opening * levels + b"1" + closing * levels)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "data", [b"null", b"[1,2]", b'"s"', b"5", b"{}", b'{"data":{"n":5}}', b'{"value":"a\\u0000b"}']
)
@pytest.mark.parametrize("metadata", [model.ABSENT, Raw(b'{"k":1}')])
def test_any_json_value_crosses_every_dialect(dialect, data, metadata):
    assert through(dialect, data=Raw(data), metadata=metadata) == model.Part(data=Raw(data), metadata=metadata)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "part", [{"text": ""}, {"text": "a\0😀\u2028"}, {"raw": b""}, {"raw": b"aGk="}, {"raw": bytes(range(256))}]
)
def test_text_and_files_cross_every_dialect(dialect, part):
    assert through(dialect, **part) == model.Part(**part)


def test_0_3_wraps_what_is_not_an_object_as_the_sdks_do():
    sent = json.loads(DIALECTS["jsonrpc 0.3"].encode_request(SEND, holding(data=Raw(b"[1,2]"))))
    assert sent["message"]["parts"] == [
        {"kind": "data", "data": {"value": [1, 2]}, "metadata": {"data_part_compat": True}}
    ]


def test_0_3_rest_data_is_nested_twice_unless_the_client_forgot():
    parts = [{"data": {"data": {"a": 1}}}, {"data": {"a": 1}}, {"data": {"data": 1, "b": 2}}]
    assert plain(request("rest 0.3", sending(*parts))) == sending({"data": {"a": 1}}, *parts[1:])


@each_grpc
@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (b"5", b"5"),
        (b"5.0", b"5"),
        (b"-0.25", b"-0.25"),
        (b"9007199254740992", b"9007199254740992"),
        (b"9007199254740993", b'"9007199254740993"'),
        (b"-9007199254740993", b'"-9007199254740993"'),
        (b"18446744073709551616", b"18446744073709551616"),
        (b"1" + b"0" * 400, b'"1' + b"0" * 400 + b'"'),
        (b"1e300", b"1e300"),
    ],
)
def test_numbers_over_grpc(dialect, sent, received):
    assert bytes(through(dialect, data=Raw(b'{"n":%b}' % sent)).data) == b'{"n":%b}' % received


@each_grpc
def test_keys_from_grpc_are_sorted(dialect):
    assert (
        bytes(through(dialect, data=Raw(b'{"b":{"z":1,"":2},"c":3,"a":4}')).data) == b'{"a":4,"b":{"":2,"z":1},"c":3}'
    )


def test_a_value_is_read_however_its_writer_laid_it_out():
    value_first = b"\x0a\x07\x12\x02\x20\x01\x0a\x01a"
    no_key_and_no_kind = b"\x0a\x02\x12\x00"
    unknown_field = b"\x78\x01"
    fields = value_first + no_key_and_no_kind + unknown_field
    message = Value.FromString(b"\x2a%c%b" % (len(fields), fields) + unknown_field)
    assert bytes(values.read_value(message)) == b'{"":null,"a":true}'


def test_large_payloads_stay_distinct_as_old_ones_are_forgotten():
    messages = [Value(string_value=f"{n:02}" * 200_000) for n in range(30)]
    raws = [values.read_value(message) for message in messages]
    assert [Value.FromString(values.write_value(raw)) for raw in raws] == messages


@each_grpc
@pytest.mark.parametrize("data", [Raw(b'{"n":1e999}'), nested(32), nested(48, b"[", b"]")])
def test_what_grpc_cannot_carry_is_refused(dialect, data):
    sent = holding(data=data)
    assert "gRPC cannot carry" in refusal(Reason.INVALID_PARAMS, DIALECTS[dialect].encode_request, SEND, sent).message
    reply = model.SendMessageResponse(message=sent.message)
    refusal(Reason.UNSUPPORTED_OPERATION, DIALECTS[dialect].encode_response, SEND, reply)


@each_grpc
def test_the_deepest_payload_allowed_fits_in_the_deepest_place(dialect):
    status = model.TaskStatus(state=model.TaskState.WORKING, message=holding(data=nested(31)).message)
    reply = model.SendMessageResponse(task=model.Task(id="t", context_id="c", status=status))
    assert DIALECTS[dialect].decode_response(SEND, DIALECTS[dialect].encode_response(SEND, reply)) == reply


@pytest.mark.parametrize("levels", [32, 60])
def test_a_grpc_request_too_deep_to_be_sent_back_is_refused(levels):
    sent = a2a_pb2.SendMessageRequest(message={"message_id": "m"})
    inner = sent.metadata
    for _ in range(levels - 1):
        inner = inner.get_or_create_struct("a")
    error = refusal(Reason.INVALID_PARAMS, DIALECTS["grpc 1.0"].decode_request, SEND, sent.SerializeToString())
    assert "31 levels" in error.message


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_a_lower_nesting_limit_binds_grpc_too(version):
    dialect = dialects(max_depth=10).grpc[version]
    dialect.decode_request(SEND, dialect.encode_request(SEND, holding(data=nested(6))))
    refusal(Reason.INVALID_REQUEST, dialect.decode_request, SEND, dialect.encode_request(SEND, holding(data=nested(7))))


@pytest.mark.parametrize("number", [float("nan"), float("inf"), float("-inf")])
def test_numbers_that_json_lacks_are_refused(number):
    data = a2a_pb2.SendMessageRequest(message={"parts": [{"data": {"number_value": number}}]}).SerializeToString()
    assert "NaN" in refusal(Reason.INVALID_PARAMS, DIALECTS["grpc 1.0"].decode_request, SEND, data).message


@pytest.mark.parametrize(
    ("raw_file_bytes", "in_json", "in_protobuf"), [(False, "YUdrPQ==", b"aGk="), (True, "aGk=", b"hi")]
)
def test_0_3_file_bytes_are_base64_twice_unless_switched(raw_file_bytes, in_json, in_protobuf):
    chosen = dialects(raw_file_bytes=raw_file_bytes)
    rest, grpc = chosen.rest["0.3"], chosen.grpc["0.3"]
    as_json, as_protobuf = (each.encode_request(SEND, holding(raw=b"hi")) for each in (rest, grpc))
    assert json.loads(as_json)["message"]["content"] == [{"file": {"fileWithBytes": in_json}}]
    assert old.SendMessageRequest.FromString(as_protobuf).request.content[0].file.file_with_bytes == in_protobuf
    assert rest.decode_request(SEND, as_json).message == grpc.decode_request(SEND, as_protobuf).message
    assert rest.decode_request(SEND, as_json).message.parts[0].raw == b"hi"


@pytest.mark.parametrize("binding", ["rest", "grpc"])
def test_a_file_sent_once_encoded_is_taken_only_when_that_is_certain(binding):
    write = getattr(dialects(raw_file_bytes=True), binding)["0.3"].encode_request
    read = DIALECTS[f"{binding} 0.3"].decode_request
    assert read(SEND, write(SEND, holding(raw=b"\x89PNG"))).message.parts[0].raw == b"\x89PNG"
    assert refusal(Reason.INVALID_PARAMS, read, SEND, write(SEND, holding(raw=b"hi"))).field == "fileWithBytes"


async def test_a_large_payload_is_let_go_soon_after_it_arrived(monkeypatch):
    monkeypatch.setattr(values._Originals, "SECONDS", 0.02)
    monkeypatch.setattr(values, "_originals", values._Originals())
    for _ in range(2):
        raw = values.read_value(Value(string_value="x" * 5000))
        kept = values.write_value(raw)
        assert values.write_value(raw) is kept
        await eventually(lambda raw=raw, kept=kept: values.write_value(raw) is not kept, 2)
        assert values.write_value(raw) == kept
