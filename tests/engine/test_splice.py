"""A subscription's chunks, joined to snapshots that may overlap them or leave a gap."""

import random

import pytest

from gateway.engine.run.agent_io.splice import Splice
from gateway.protocol.model import Artifact, Part
from tests.engine.conftest import chunk


def spliced(tokens, opened, first_chunk, held, looked, joined=False):
    """The text after a subscription whose own snapshot has `opened` tokens, and a look that finds `looked`."""

    def snapshot(count):
        texts = ["".join(tokens[:count])] if joined else tokens[:count]
        return Artifact(artifact_id="a", parts=[Part(text=text) for text in texts])

    def take(responses):
        artifacts["a"].parts += [part for each in responses for part in each.artifact_update.artifact.parts]

    splice = Splice(artifacts := {"a": snapshot(opened)})
    splice.opened([snapshot(opened)])
    for token in tokens[first_chunk : first_chunk + held]:
        take(splice.feed(chunk(token)))
    assert splice.needs_snapshot
    artifacts["a"] = snapshot(looked)
    take(splice.looked())
    for token in tokens[first_chunk + held :]:
        take(splice.feed(chunk(token)))
    return "".join(part.text for part in artifacts["a"].parts), splice.needs_snapshot


@pytest.mark.parametrize("joined", [False, True], ids=["stored as parts", "stored as one text"])
@pytest.mark.parametrize("slip", [-2, 0, 2], ids=["overlap", "exact", "gap"])
def test_the_text_is_exact_after_one_look(slip, joined):
    rng, tokens = random.Random(1), [f"token{number} " for number in range(30)]
    for _ in range(50):
        first = 10 + slip
        looked = rng.randint(max(first + 1, 10), 25)
        assert spliced(tokens, 10, first, rng.randint(1, 12), looked, joined) == ("".join(tokens), False)


def test_tokens_that_are_all_alike_follow_the_subscriptions_own_snapshot():
    assert spliced(["ha"] * 30, 10, 10, 3, 16) == ("ha" * 30, False)


def test_chunks_that_the_store_has_not_reached_wait_for_another_look():
    tokens = [f"token{number} " for number in range(30)]
    assert spliced(tokens, 10, 15, 3, 12) == ("".join(tokens[:12]), True)
