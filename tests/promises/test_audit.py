"""`fedmarket audit` passes honest trades, and names the first thing that a lying quorum decided."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from marketplace.protocol.messages import Report, proposal_of
from marketplace.roles import audit
from tests.promises.actors import LIES, NOWHERE, HandMember, HandSeller, restated
from tests.promises.by_hand import failure, trade
from tests.promises.rig import DAY
from tests.trading import MEMBERS, TOKEN


@pytest.fixture(scope="module")
def honest(module_rig):
    return trade(module_rig, [None, None])


def test_an_honest_trade_holds_in_every_check(module_rig, honest):
    result = module_rig.run("audit", honest.id, "--account", MEMBERS[2], "--json")
    assert {check["result"] for check in result["checks"]} == {"holds"} and not result["doubts"]
    names = [check["check"] for check in result["checks"]]
    assert names == [*["votes", "report", "replay"] * 3, "delivery", "price", "payouts"]
    assert "12 of 12 checks hold" in module_rig.run("audit", honest.id, "--account", MEMBERS[2])
    assert "not in the committee" in module_rig.refusal("audit", honest.id, "--account", "buyer")


def test_anyone_checks_votes_price_and_payouts_with_no_key_no_ipfs_and_no_torch(module_rig, honest, tmp_path):
    profile = module_rig.devnet.profile
    words = ["audit", str(honest.id), "--rpc", profile.rpc, "--market", profile.market, "--json"]
    script = f"""
import sys
sys.modules["torch"] = None
from marketplace.cli import fedmarket
for ipfs in ([], ["--ipfs", {profile.ipfs!r}]):
    fedmarket({words} + ipfs, standalone_mode=False)
    print("---")
"""
    done = subprocess.run([sys.executable, "-c", script], env={"FEDMARKET_HOME": str(tmp_path)}, capture_output=True)
    assert not done.returncode, done.stderr
    alone, with_ipfs = (json.loads(text)["checks"] for text in done.stdout.split(b"---")[:2])
    assert {(check["check"], check["result"]) for check in alone} == {
        *[("votes", "holds"), ("report", "unchecked"), ("price", "holds"), ("payouts", "holds")]
    }
    assert {check["result"] for check in with_ipfs} == {"holds"}


@pytest.mark.parametrize("lie", ["points", "model"])
def test_a_member_finds_the_round_in_which_a_quorum_lied(module_rig, lie):
    task = trade(module_rig, [None, LIES[lie][0]])
    number, check, reason = failure(module_rig, task, "--account", MEMBERS[2])
    assert (number, check) == (2, "replay") and LIES[lie][1] in reason
    assert failure(module_rig, task) is None  # without the updates, nobody can tell


def test_anyone_sees_pay_for_no_work_and_a_model_withheld(module_rig):
    def favour(liar, task):
        liar.propose(task, restated(liar.truth(task), points={2: 1}))

    def withhold(liar, task):
        liar.propose(task, liar.truth(task).model_copy(update={"best": None}))

    assert failure(module_rig, trade(module_rig, [favour], silent=[2]))[1:] == (
        "report",
        "it gives points to seat 2, which has posted nothing",
    )
    assert failure(module_rig, trade(module_rig, [withhold])) == (1, "report", "the buyer pays and gets no model")


def test_anyone_sees_a_price_that_does_not_follow_from_the_best_score(module_rig):
    lie, words = LIES["priced"]
    number, check, reason = failure(module_rig, trade(module_rig, [lie]))
    assert (number, check) == (1, "report") and words in reason


def test_a_quorum_cannot_escape_the_replay_with_a_report_of_version_1(module_rig):
    def backdate(liar, task):
        truth = liar.truth(task)
        true = truth.model_dump(mode="json")
        verdict = {name: true["verdict"][name] for name in ("score", "best_score", "improved")} | {"points": {0: 1}}
        text = json.dumps({"version": 1, "verdict": verdict, "model": true["model"], "best": true["best"]})
        proposal = proposal_of(text, Report.parse(text.encode(), "the report"), "accuracy", len(task.seats))
        liar.vote(task, "propose", proposal, liar.copy(task, truth).model_copy(update={"report": text}))

    number, check, reason = failure(module_rig, trade(module_rig, [backdate]))
    assert (number, check) == (1, "report") and "version 1" in reason


def test_a_model_that_no_copy_holds_fails_until_the_files_time_is_over(module_rig):
    def spoil(liar, task):
        liar.propose(task, copy=liar.copy(task, liar.truth(task)).model_copy(update={"best": NOWHERE}))

    task = trade(module_rig, [spoil], keep_time=DAY)
    assert failure(module_rig, task, "--account", MEMBERS[2])[:2] == (1, "delivery")
    module_rig.skip(DAY + 1)
    assert "unchecked" in module_rig.run("audit", task.id, "--account", MEMBERS[2])


def test_a_readable_update_that_was_left_out_is_put_in_doubt(module_rig):
    task = trade(module_rig, [LIES["left out"][0]])
    assert "In doubt: round 1 left out seat 0" in module_rig.run("audit", task.id, "--account", MEMBERS[2])


def test_lost_stakes_lost_bonds_and_cancelling_are_worked_out_as_the_contract_does(module_rig):
    rig, buyer = module_rig, module_rig.session("buyer")
    task = trade(rig, [None], silent=[0], close=False, rounds=3, per_round=2)
    HandSeller(rig, rig.sellers[seat := max(task.drawn(2))]).post(task)
    rig.skip(10 * DAY)
    HandMember(rig, MEMBERS[0]).propose(rig.task(task.id))
    rig.skip(20 * DAY + 1)
    task = buyer.close_and_confirm(rig.task(task.id))
    assert task.lines[0].amount == 0 and task.lines[seat].amount >= 25 * TOKEN
    assert failure(rig, task) is None

    task = rig.task(rig.publish(stake=5))
    HandSeller(rig, "seller-1").join(task)
    HandMember(rig, MEMBERS[0]).accept(task)
    assert failure(rig, buyer.close_and_confirm(rig.task(task.id))) is None


def test_events_that_break_the_contracts_rules_fail(module_rig, honest):
    """The real contract cannot emit these, so the test edits an honest task's state."""

    def fails(**changes):
        return audit.audit(module_rig.task_files, replace(honest, **changes))["first_failure"]["check"]

    first, *rest = honest.lines
    assert fails(terms=honest.terms._replace(quorum=3)) == fails(members=honest.members[1:]) == "votes"
    assert fails(earned=honest.earned + 1) == "price"
    assert fails(lines=[first._replace(amount=first.amount - 1), *rest]) == "payouts"
    assert fails(lines=[first._replace(payee=honest.terms.buyer), *rest]) == "payouts"
