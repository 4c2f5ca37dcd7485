import json
from random import Random

import pytest

from bindings.json_text import check_json
from gateway.protocol.errors import Reason
from tests.codec.samples import refusal, request, value

DATA = b'{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"data":%b}]}}'


def depth(node):
    if not isinstance(node, dict | list):
        return 0
    return 1 + max(map(depth, node.values() if isinstance(node, dict) else node), default=0)


def test_nesting_is_measured_exactly_whatever_the_strings_hold():
    for seed in range(300):
        rng = Random(seed)
        document = [value(rng, 7) for _ in range(rng.randrange(20))]
        text = json.dumps(document, ensure_ascii=seed % 2).encode()
        assert check_json(text, depth(document)) == text
        refusal(Reason.INVALID_REQUEST, check_json, text, depth(document) - 1)


@pytest.mark.parametrize("text", [b"[" * 1_000_000, b"[[]," * 250_000, b'{"a":' * 200_000])
def test_nesting_that_never_closes_is_refused(text):
    assert "100 levels" in refusal(Reason.INVALID_REQUEST, check_json, text, 100).message


@pytest.mark.parametrize("text", [b'"\xff"', b'"\xed\xa0\x80"', "{}".encode("utf-16")])
def test_only_utf_8_is_accepted(text):
    assert "UTF-8" in refusal(Reason.PARSE_ERROR, check_json, text, 100).message


def test_a_byte_order_mark_and_line_breaks_do_not_reach_a_payload():
    (part,) = request("rest 1.0", b"\xef\xbb\xbf" + DATA % b'{\r\n "a": [1,\n2]\r\n}').message.parts
    assert len(bytes(part.data).splitlines()) == 1
    assert json.loads(bytes(part.data)) == {"a": [1, 2]}


@pytest.mark.parametrize("data", [b'"a\nb"', b'{"a\r":1}', b"[1\n2]", b'"\\ud8zz"'])
def test_broken_json_is_not_mended(data):
    refusal(Reason.PARSE_ERROR, request, "rest 1.0", DATA % data)


@pytest.mark.parametrize(
    ("escaped", "meaning"),
    [
        (rb"\ud83d\ude00", "😀"),
        (rb"a\ud83d", "a\ufffd"),
        (rb"\uDE00b", "\ufffdb"),
        (rb"\ud83d\ud83d\ude00\ude00", "\ufffd😀\ufffd"),
        (rb"\\ud83d", r"\ud83d"),
        (rb"\\ud83d\ude00", "\\ud83d\ufffd"),
        (rb"\\\ud83d", "\\\ufffd"),
    ],
)
def test_lone_surrogates_are_replaced(escaped, meaning):
    assert json.loads(check_json(b'"%b"' % escaped, 100)) == meaning
