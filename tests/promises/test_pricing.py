"""What a task costs, and when it ends. The parties are moved by hand, with the daemons' own round code."""

import pytest

from marketplace.protocol import settlement
from marketplace.protocol.priced_score import priced_score
from marketplace.protocol.terms import from_chain_score
from marketplace.roles.aggregator.daemon import Aggregator, Conditions
from marketplace.roles.daemon import Declined
from marketplace.roles.seller.daemon import Seller
from marketplace.roles.seller.policy import DataSet, Policy
from marketplace.roles.trust import Trust
from tests.promises.actors import restated
from tests.promises.by_hand import failure, trade
from tests.trading import MEMBERS, TOKEN
from trainer.round.scorer import Scorer
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint

DUST = 3  # base units that dividing among three sellers can leave


def fetched_scores(rig, task):
    """The score that `task fetch` names, and that of the model which it writes."""
    named = rig.run("task", "fetch", task.id, "--force", "--account", "buyer", "--json")["score"]
    model = Checkpoint.loads((rig.folder / "model.safetensors").read_bytes())
    return named, Scorer(ValidationBundle.from_file(rig.folder / "task.toml")).score(model).value


@pytest.fixture(scope="module")
def past_the_target(module_rig):
    return trade(module_rig, [None] * 3, target=0.7)


def test_reaching_the_target_earns_the_whole_budget_and_training_goes_on(module_rig, past_the_target):
    task = past_the_target
    shown = module_rig.run("task", "show", task.id, "--json")
    assert task.rounds_decided == 3 and shown["history"][1]["score"] > 0.7
    assert task.budget - DUST < task.earned <= task.budget
    assert sum(settlement.seat_pay(task, task.decisions[1].proposal)) > task.budget - TOKEN // 10**5
    assert failure(module_rig, task, "--account", MEMBERS[2]) is None


def test_the_score_that_is_shown_is_the_models_and_not_the_one_held_under_the_target(module_rig, past_the_target):
    task = past_the_target
    first = module_rig.run("task", "show", task.id, "--json")["history"][1]
    assert first["best_score"] == first["score"] > from_chain_score(task.decisions[1].proposal.best)


def test_stop_at_target_ends_the_task_and_saves_the_later_fees(module_rig):
    task = trade(module_rig, [None], rounds=3, target=0.7, stop_at_target=True)
    assert task.rounds_decided == 1 and task.budget - DUST < task.earned <= task.budget
    assert task.lines[-1].amount == task.budget - task.earned + 2 * task.terms.fee
    assert failure(module_rig, task, "--account", MEMBERS[2]) is None


def test_a_price_that_reached_the_budget_stays_there(past_the_target):
    task, target = past_the_target, past_the_target.terms.target
    assert [priced_score(task, number, 0, stop_at_target=False) for number in (1, 2, 3)] == [0, target - 1, target]


def test_a_price_never_falls_to_nothing_once_the_buyer_has_a_model(module_rig):
    def score_falls(member, task):
        """As when the steering rows pick a model that the pricing rows find poor."""
        report = restated(member.truth(task), score=0.1, best_score=0.1, improved=True)
        result = member.verifier(task).result(task, task.round, report.verdict)
        member.propose(task, report.model_copy(update={"priced": result.priced, "best": result.digests[1]}))

    task = trade(module_rig, [None, score_falls])
    assert task.decisions[2].proposal.best == task.decisions[0].proposal.best + task.terms.least_gain
    assert settlement.guaranteed_pay(task) < task.earned < sum(settlement.seat_pay(task, task.decisions[1].proposal))
    assert failure(module_rig, task) is None
    assert fetched_scores(module_rig, task)[0] == module_rig.run("task", "show", task.id, "--json")["score"] == 0.1
    assert trade(module_rig, [score_falls]).earned == 0  # no floor holds before anything was bought


def test_afs_runs_a_whole_paid_trade(module_rig):
    task = trade(module_rig, [None, None], top={"valuation": {"method": "afs"}})
    assert module_rig.task_files.manifest(task).spec.rule.name == "afs"
    assert task.earned > 500 * TOKEN and min(settlement.current_pay(task)) > 100 * TOKEN
    named, true = fetched_scores(module_rig, task)
    assert named == pytest.approx(true) and true > 0.85
    assert failure(module_rig, task, "--account", MEMBERS[2]) is None


def test_two_honest_sellers_beside_a_silent_third_are_paid_and_the_buyer_gets_its_model(module_rig):
    task = trade(module_rig, [None, None], silent=[2])
    *honest, silent = settlement.current_pay(task)
    assert min(honest) > 250 * TOKEN and silent == task.lines[2].amount == 0
    assert module_rig.task_files.report(task, task.decisions[1]).verdict.step.cover  # hides each from the other
    named, true = fetched_scores(module_rig, task)
    assert named == pytest.approx(true) and true > 0.85
    assert failure(module_rig, task, "--account", MEMBERS[2]) is None


@pytest.mark.parametrize("change", [{"name": "banzhaf"}, {"version": 2}])
def test_a_task_whose_rule_this_release_lacks_is_declined(module_rig, change):
    rig, buyer = module_rig, module_rig.session("buyer")
    like = rig.task(rig.publish())
    manifest = rig.task_files.manifest(like)
    spec = manifest.spec.model_copy(update={"rule": manifest.spec.rule.model_copy(update=change)})
    file = rig.task_files.put(like.terms, manifest.model_copy(update={"spec": spec}).encode())
    terms = like.terms._replace(manifest=file, salt=like.id)
    buyer.send(rig.market.contract("publish", terms, deposit=(terms.token, terms.escrow)))

    member = Aggregator(rig.session(MEMBERS[0]), Conditions(Trust([], rig.chain, "buyer")))
    seller = Seller(rig.session("seller-1"), Policy(data=(DataSet(path=rig.folder / "seller-1.npz"),)))
    for daemon in (member, seller):
        with pytest.raises(Declined, match="upgrade fedmarket"):
            daemon.enrol(rig.task(like.id + 1))
    task = rig.task(like.id + 1)
    assert not task.members and not task.seats
