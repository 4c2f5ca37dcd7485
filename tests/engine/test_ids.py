import time
import uuid

from gateway.protocol.ids import mint


def test_minted_ids_are_uuids_that_tell_their_time_and_share_no_random_part():
    before = time.time_ns() // 1_000_000
    ids = [mint() for _ in range(1000)]
    after = time.time_ns() // 1_000_000
    for text in ids:
        parsed = uuid.UUID(text)
        assert (str(parsed), parsed.version) == (text, 7)
        assert before <= parsed.int >> 80 <= after
    assert len({text[14:] for text in ids}) == len(ids)
