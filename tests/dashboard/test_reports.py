"""The reports' figures, and their HTML files, CSV and terminal output."""

import csv
import io
import re
from collections import Counter

import pytest

from tests.dashboard.hostile import REASON
from tests.dashboard.script import strangers, verdict
from tests.trading import TOKEN


@pytest.fixture(scope="module")
def overdue(script, first):
    """Seat 0 never posts, and two members let round 2 run out of time. Their bonds do not divide by three."""
    number = script.offer(first, rounds=3, stake=7 * TOKEN, bond=5 * TOKEN, min_sellers=4, max_sellers=4, per_round=4)
    script.open(number, strangers(4))
    for decided in (True, False):
        script.post(number, [1, 2, 3])
        script.skip(first.terms.round_time)
        outcome = verdict(0.8, 4, refusals={0: REASON})
        script.decide(number, outcome) if decided else script.propose(number, outcome, 0)
    script.skip(first.terms.decide_time + 1)
    return script.close(number)


def flows(script, number):
    return {(f["source"], f["to"]): f["tokens"] for f in script.run("report", "payouts", number, "--json")["flows"]}


def test_the_flows_are_what_each_side_is_paid(script, overdue):
    found, bond = flows(script, overdue.id), overdue.terms.bond
    assert found == {
        ("budget", "sellers"): overdue.earned,
        ("budget", "buyer"): overdue.budget - overdue.earned,
        ("fees", "committee"): 3 * TOKEN,
        ("fees", "buyer"): 6 * TOKEN,
        ("stakes", "sellers"): 21 * TOKEN,
        ("stakes", "buyer"): 7 * TOKEN,
        ("bonds", "sellers"): 2 * bond // 3 * 3,
        ("bonds", "committee"): bond,
        ("bonds", "buyer"): 1,
    }
    received = Counter()
    for (_, side), tokens in found.items():
        received[side] += tokens
    amounts = [line.amount for line in overdue.lines]
    assert received == {"sellers": sum(amounts[:4]), "committee": sum(amounts[4:7]), "buyer": amounts[7]}


def test_an_open_task_holds_the_rest_in_escrow(script, first):
    assert flows(script, first.id) == {("budget", "escrow"): 1000 * TOKEN, ("fees", "escrow"): 6 * TOKEN}


def test_kept_figures_follow_the_chain(script, overdue):
    line = overdue.lines[1]

    def figures():
        (earning,) = script.run("earnings", "--account", line.payee, "--json")
        return earning["claimable"], earning["claimed"], script.run("report", "gas", overdue.id, "--json")["total"]

    claimable, claimed, gas = figures()
    assert (claimable, claimed) == (line.amount, 0) and figures() == (claimable, claimed, gas)
    script.claim(overdue, line)
    used = int(script.chain.rpc("eth_getBlockByNumber", "latest", False)["gasUsed"], 16)
    assert figures() == (0, line.amount, gas + used)


def test_a_kept_state_follows_the_clock(script, first):
    number = script.offer(first, enrol_time=300)
    for state in ("enrolling", "failed"):
        assert (
            script.run("earnings", "--account", "buyer", "--json")[-1].items()
            >= {"task": number, "state": state}.items()
        )
        script.skip(301)


def test_hostile_text_cannot_steer_a_terminal(script, overdue):
    commands = {
        "task list": ["<img src=x", "<img src=y>"],
        f"task show {overdue.id}": ["<img src=x", "<img src=y>", "<script>"],
        f"task watch {overdue.id}": ["<img src=y>", "<script>"],
        f"report payouts {overdue.id}": ["<img src=y>", "<script>"],
        "earnings --account buyer": ["<img src=y>"],
    }
    for command, texts in commands.items():
        printed = script.run(*command.split())
        assert all(text in printed for text in texts), command
        assert printed.replace("\n", "").isprintable() and "\n=2+2" not in printed, command


def test_hostile_text_is_no_formula_in_csv(script, overdue):
    rows = list(csv.DictReader(io.StringIO(script.run("report", "payouts", overdue.id, "--csv"))))
    assert len(rows) == 4 and rows[0]["reasons"].startswith("'@SUM(A1)") and rows[0]["reasons"].isprintable()
    assert sum(int(row["tokens"]) for row in rows) == overdue.earned


@pytest.mark.parametrize("kind", ["gas", "payouts"])
def test_a_report_is_one_file_with_charts(script, first, overdue, kind):
    for task in (first, overdue):  # the second replaces the first
        priced = ["--ether-price", "2000", "--currency", "<b>"] if kind == "gas" else []
        record = script.run("report", kind, task.id, "--html", f"new/{kind}.html", "--json", *priced)
        page = (script.folder / f"new/{kind}.html").read_text(encoding="utf-8")
        assert "<svg" in page and not re.search(r"<(script|link|img|a|b)\b|url\(|@import|https?:", page)
    figure = f"{record['total']:,}" if kind == "gas" else f"{record['sellers'][3]['share']:.1%}"
    assert figure in page


def test_a_cost_of_zero_keeps_its_column(script, first):
    assert (
        script.run("report", "gas", first.id, "--gas-price", 0, "--ether-price", 2000, "--by", "sender").count("USD")
        == 2
    )


def test_a_report_replaces_no_other_file(script, first):
    (mine := script.folder / "mine.html").write_text("mine")
    assert "--force" in script.refusal("report", "gas", first.id, "--html", mine) and mine.read_text() == "mine"
    script.run("report", "gas", first.id, "--html", mine, "--force")
    assert "<svg" in mine.read_text(encoding="utf-8")
