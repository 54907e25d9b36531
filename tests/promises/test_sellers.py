"""No seller can stop a round, or get paid for a bad post."""

import pytest

from marketplace.client.ipfs import Storage
from marketplace.protocol.errors import Refused
from tests.promises.actors import BAD_POSTS, HandSeller
from tests.promises.rig import DAY, TURN
from tests.trading import MEMBERS, TOKEN
from trainer.task.refusal import WORDING


def opened(rig, **market):
    """The daemons of the committee run, and the sellers are moved by hand."""
    sellers = [HandSeller(rig, name) for name in rig.sellers]
    rig.start_all(*MEMBERS)
    number = rig.publish(stake=5, **market)
    for seller in sellers:
        seller.join(rig.task(number))
    return rig.decided(number, 0), sellers


def test_the_round_closes_whatever_sellers_post_and_shows_why(make_rig):
    rig = make_rig(sellers=len(BAD_POSTS) + 5)
    task, sellers = opened(rig, rounds=1)
    honest, late, bad = sellers[:4], sellers[4], dict(zip(BAD_POSTS, sellers[5:], strict=True))
    for seller in honest:
        seller.post(task)
    for fault, seller in bad.items():
        BAD_POSTS[fault][0](seller, task)
    rig.skip(10 * DAY + 121)
    with pytest.raises(Refused):
        late.post(task)

    rig.finish(task.id)
    rig.claim_rest(task.id)
    shown = rig.run("task", "show", task.id, "--json")
    reasons = shown["history"][1]["left_out"]
    assert sorted(map(int, reasons)) == list(range(4, len(sellers)))
    assert "posted nothing" in reasons["4"]
    for seat, (_, code) in enumerate(BAD_POSTS.values(), 5):
        assert reasons[str(seat)] == WORDING[code]
    assert f"seat 4 left out: {reasons['4']}" in rig.run("task", "show", task.id)
    assert not (rig.folder / "unpickled").exists()
    assert shown["score"] > 0.7
    assert all(rig.gain(seller.name) > 50 * TOKEN for seller in honest)
    assert {rig.gain(seller.name) for seller in (late, bad.pop("silent"))} == {-5 * TOKEN}
    assert {rig.gain(seller.name) for seller in bad.values()} == {0}
    assert rig.unaccounted(task.id) == 0
    assert rig.run("audit", task.id, "--account", MEMBERS[0], "--json")["holds"]


def test_an_update_that_one_member_can_read_or_that_turns_up_late_splits_no_committee(make_rig, kubo):
    rig = make_rig(sellers=4)
    task, sellers = opened(rig, rounds=4)

    def play(readers, hurry=False):
        task = rig.task(number)
        for seat, seller in enumerate(sellers):
            seller.post(task, readers=[task.voting_order()[readers[seat]]] if seat in readers else None)
        task = rig.decided(number, task.round.number, hurry=hurry)
        return rig.task_files.report(task, task.decisions[-1]).verdict.refusals

    number = task.id
    sealed, digest = sellers[0].seal(task)
    sellers[0].announce(task, Storage(kubo.url).put(sealed, "elsewhere"), digest)
    for seller in sellers[1:]:
        seller.post(task)
    rig.until(lambda: sum("waiting for the file of seat 0" in rig.log(name) for name in MEMBERS) == 2)
    assert not rig.task(number).round.candidates
    rig.task_files.put(task.terms, sealed)
    task = rig.decided(number, 1)
    assert not rig.task_files.report(task, task.decisions[1]).verdict.refusals

    assert not play({0: 0})  # the proposer hosts it for the others
    assert list(play({0: 2})) == [0]  # a quorum cannot read it
    rig.kill(rig.names[rig.task(number).voting_order()[2]])
    assert not play({0: 0, 1: 1}, hurry=True)  # each of the two members left can read what the other cannot
    rig.skip(3 * TURN)
    rig.finish(number)
