"""One member of three cannot stop or bend a decision, and the sellers need no committee to be paid."""

import shutil

import pytest

from marketplace.protocol import settlement
from marketplace.roles.aggregator.daemon import Aggregator, Conditions
from marketplace.roles.trust import Trust
from tests.promises.actors import LIES, NOWHERE, HandMember, HandSeller
from tests.promises.rig import DAY, TURN
from tests.trading import MEMBERS, TOKEN
from trainer.base.errors import InputError
from trainer.round.scorer import Scorer
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint

HONEST = MEMBERS[1:]


def enrol(rig, **market):
    """The first member and the sellers are moved by hand."""
    liar, sellers = HandMember(rig, MEMBERS[0]), [HandSeller(rig, name) for name in rig.sellers]
    task = rig.task(rig.publish(**market))
    liar.accept(task)
    for seller in sellers:
        seller.join(task)
    return task.id, liar, sellers


def stepped_members(rig, number):
    """The other two members, as daemons that the test steps by hand to fix their order."""
    members = [Aggregator(rig.session(name), Conditions(Trust([], rig.chain, "buyer"))) for name in HONEST]
    for member in members:
        member.enrol(rig.task(number))
    return members


def post_all(rig, number, sellers):
    task = rig.task(number)
    for seller in sellers:
        seller.post(task)
    return rig.task(number)


def test_the_right_result_stands_when_a_member_lies_is_silent_or_spoils_its_copy(rig):
    number, liar, sellers = enrol(rig, rounds=len(LIES) + 2)
    rig.start_all(*HONEST)
    rig.decided(number, 0, hurry=True)  # the liar's turn comes first, and it is silent

    for lie, objection in LIES.values():
        said = [len(rig.log(name)) for name in HONEST]
        with rig.paused(*HONEST):
            task = post_all(rig, number, sellers)
            truth = liar.truth(task)
            lie(liar, task)
        task = rig.decided(number, task.round.number, hurry=True)
        assert rig.task_files.report(task, task.decisions[-1]) == truth
        assert liar.address not in task.decisions[-1].copies
        assert any(objection in rig.log(name)[start:] for name, start in zip(HONEST, said, strict=True))

    with rig.paused(*HONEST):  # it proposes the truth, so its copy comes first, and that holds the wrong model
        task = post_all(rig, number, sellers)
        liar.propose(task, copy=liar.copy(task, liar.truth(task), model=b"spoiled"))
    assert liar.address in rig.decided(number, task.round.number, hurry=True).decisions[-1].copies

    with rig.paused(HONEST[1]):
        task = post_all(rig, number, sellers)
        (candidate,) = rig.reach(number, lambda task: task.round.candidates, hurry=True).round.candidates
        spoiled = liar.copy(task, truth := liar.truth(task)).model_copy(update={"model": NOWHERE, "best": NOWHERE})
        liar.endorse(task, candidate, spoiled)
    rig.skip(3 * TURN)
    rig.finish(number)

    shutil.rmtree(rig.home / "cache")
    rig.run("task", "fetch", number, "--account", "buyer")
    fetched = Checkpoint.loads((rig.folder / "model.safetensors").read_bytes())
    assert (
        Scorer(ValidationBundle.from_file(rig.folder / "task.toml")).score(fetched).value
        == truth.verdict.best_score
        > 0.85
    )
    history = rig.run("task", "show", number, "--json")["history"]
    assert [played["faulty"] for played in history[1:6]] == [[liar.address]] * 5
    rig.claim_rest(number)
    assert rig.unaccounted(number) == 0


def test_votes_that_cross_beside_a_twin_with_a_spoiled_copy_still_reach_a_quorum(rig):
    number, liar, _ = enrol(rig)
    members = stepped_members(rig, number)
    liar.propose(rig.task(number), copy=b"spoiled")
    rig.skip(3 * TURN)
    stale = rig.task(number)
    for member in members:
        member.work(stale)
    assert [len(candidate.copies) for candidate in rig.task(number).round.candidates] == [1, 1, 1]
    members[0].work(rig.task(number))
    rig.skip(TURN)
    members[0].work(rig.task(number))
    assert rig.task(number).decisions


def test_without_the_least_gain_the_buyer_spends_no_budget_and_reads_no_model(rig):
    baseline = Scorer(ValidationBundle.from_file(rig.task_file())).baseline.value
    number, _, sellers = enrol(rig, rounds=1, least_gain=0.99 - baseline)
    members = stepped_members(rig, number)
    for turn in range(2):
        if turn:
            post_all(rig, number, sellers)
        rig.skip(3 * TURN)
        for member in members:
            member.work(rig.task(number))
    rig.run("claim", "--account", "buyer")

    task, buyer = rig.task(number), rig.session("buyer").account.box_key
    assert task.decisions[1].proposal.best > task.decisions[0].proposal.best and any(task.decisions[1].proposal.points)
    assert rig.gain("buyer") == -task.terms.fee
    assert "nothing was bought" in rig.refusal("task", "fetch", number, "--account", "buyer")
    initial = rig.task_files.initial_model(task, buyer)
    assert rig.task_files.model(task, sellers[0].session.account.box_key, initial)
    with pytest.raises(InputError, match="not encrypted to this reader"):
        rig.task_files.model(task, buyer, initial)
    with pytest.raises(InputError, match="names no best model"):
        rig.task_files.model(task, buyer, initial, best=True)


def test_sellers_claim_with_only_their_key_after_everyone_else_has_vanished(rig, dead_port):
    number, _, sellers = enrol(rig, rounds=5, stake=5)
    rig.start_all(*HONEST)
    rig.decided(number, 0, hurry=True)
    post_all(rig, number, sellers)
    task = rig.decided(number, 1, hurry=True)
    for name in HONEST:
        rig.kill(name)
    post_all(rig, number, sellers)
    rig.skip(20 * DAY + 1)

    pay, bonds = settlement.seat_pay(task, task.decisions[1].proposal), 3 * task.terms.bond
    assert min(pay) > 50 * TOKEN
    for name in (*rig.sellers, "buyer"):  # each on a machine that has never seen the task
        rig.settings[name] = {"ipfs": f"http://127.0.0.1:{dead_port}"}
        rig.complete(name, "claim")
    assert [rig.gain(name) for name in rig.sellers] == [due + bonds // 3 for due in pay]
    assert rig.gain("buyer") == -sum(pay) - task.terms.fee
    rig.claim_rest(number)
    assert rig.unaccounted(number) == 0
