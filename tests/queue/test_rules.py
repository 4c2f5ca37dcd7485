"""The order of a queue, and the steps by which an agent comes back."""

from gateway.engine.queue import holds
from gateway.engine.queue.order import next_turns
from gateway.ports.queue import Queued, Rotation


def turns(rank, account, count):
    return [Queued(rank, account, f"{account}{n}", account, "") for n in range(count)]


def one_by_one(waiting, count, rotation=Rotation()):  # noqa: B008
    served = []
    for _ in range(count):
        [turn], rotation = next_turns(waiting, rotation, 1)
        waiting.remove(turn)
        served.append(turn)
    return served, rotation


def test_no_rank_starves_and_one_round_chooses_as_many_would():
    waiting = turns(1, "high", 100) + turns(2, "a", 100) + turns(2, "b", 100) + turns(3, "low", 100)
    together, rotation = next_turns(waiting, Rotation(), 100)
    assert (together, rotation) == one_by_one(waiting, 100)
    shares = [sum(turn.account == name for turn in together) for name in ("high", "a", "b", "low")]
    assert shares == [80, 5, 5, 10] or shares == [81, 5, 5, 9]


def test_a_normal_turn_among_low_ones_is_always_the_next():
    waiting, rotation = turns(3, "low", 100), Rotation()
    for _ in range(30):
        _, rotation = one_by_one(waiting, 1, rotation)
        [turn], rotation = next_turns(waiting + turns(2, "user", 1), rotation, 1)
        assert turn.account == "user"


def test_an_agent_comes_back_in_doubling_steps_each_after_the_last_was_taken():
    hold, steps = holds.after_setback(None, True, 60, 0), []
    assert holds.allowance(hold, 59.9) == 0
    while hold:
        steps.append(holds.allowance(hold, 60))
        hold = holds.after_grants(hold, steps[-1], 60)
        assert holds.advance(hold, unanswered=True, wanted=True, concurrency=10, now=60) == hold
        hold = holds.advance(hold, unanswered=False, wanted=True, concurrency=10, now=60)
    assert steps == [1, 2, 4, 8]


def test_an_outage_is_timed_only_while_probes_keep_failing():
    hold = holds.after_setback(None, False, None, 100)
    assert holds.down_since(holds.after_setback(hold, False, None, 102), 102) == 100
    assert holds.down_since(holds.after_setback(hold, True, None, 102), 102) == 0
    assert holds.down_since(hold, 200) == 0
    assert holds.down_since(holds.after_setback(hold, False, None, 200), 200) == 200
