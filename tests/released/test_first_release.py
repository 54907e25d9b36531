"""What users stored with the first release, commit 117663e, still opens, and their money can still be claimed.

These tests stay for good. make_fixtures.py says what the archive holds; answers.json has what that release printed.
"""

import json

import pytest
from safetensors.numpy import load_file

from marketplace.roles.audit import VERSION_1_REPLAY
from marketplace.roles.seller.policy import Policy
from marketplace.roles.seller.privacy_ledger import PrivacyLedger
from tests.released.workspace import ANSWERS, BUILT_IN, HIGAS, MID_ROUND, TRACED, Workspace

RELEASED = json.loads(ANSWERS.read_text())
SENTENCES = {"wants", "waiting_for"}  # worded by the code, and not read from what was stored
TOKEN = 10**18


def commands(*beginnings):
    return [command for command in RELEASED if command.startswith(beginnings)]


def assert_same(today, released, where="the answer"):
    """Today's answer may have more keys. Integers, and so all amounts, must be exact."""
    if isinstance(released, dict):
        for key in released.keys() - SENTENCES:
            assert_same(today[key], released[key], f"{where}.{key}")
    elif isinstance(released, list):
        assert len(today) == len(released), where
        for place, item in enumerate(released):
            assert_same(today[place], item, f"{where}[{place}]")
    elif isinstance(released, float):
        assert today == pytest.approx(released, rel=1e-5, abs=1e-5), where
    else:
        assert today == released, where


def with_replays_unchecked(answer):
    """The one change: a member still rebuilds a version 1 round's model, but cannot rerun its guards and values."""
    if "checks" not in answer:
        return answer
    unchecked = {"result": "unchecked", "reason": VERSION_1_REPLAY}
    return answer | {"checks": [each | unchecked if each["check"] == "replay" else each for each in answer["checks"]]}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Shared by the tests that send no transaction."""
    with Workspace.unpack(tmp_path_factory.mktemp("released")).devnet() as user:
        yield user


@pytest.fixture
def user(tmp_path):
    with Workspace.unpack(tmp_path).devnet() as user:
        yield user


@pytest.mark.parametrize("command", commands("account", "task list", "task show", "report", "higas report", "audit"))
def test_accounts_and_tasks_read_as_they_did(reader, command):
    assert_same(reader.run(command), with_replays_unchecked(RELEASED[command]))


def test_the_profile_still_names_the_usual_account(reader):
    assert_same(reader.run("earnings"), RELEASED["earnings"])


@pytest.mark.parametrize("command", commands("task quote"))
def test_task_files_open(reader, command):
    terms = {key: RELEASED[command][key] for key in ("metric", "parameters", "rows", "budget", "fees", "escrow")}
    assert_same(reader.run(command), terms)


@pytest.mark.parametrize(("task", "name"), [(BUILT_IN, "built-in"), (MID_ROUND, "mid-round"), (HIGAS, "higas")])
def test_publishing_a_task_file_again_finds_its_task(reader, task, name):
    assert_same(reader.run(f"task publish {name}.toml --account buyer"), {"task": task, "new": False})


@pytest.mark.parametrize("command", commands("predict"))
def test_fetched_models_predict_what_they_did(tmp_path, command):
    assert_same(Workspace.unpack(tmp_path).run(command), RELEASED[command])


@pytest.mark.parametrize(("task", "name"), [(BUILT_IN, "built-in"), (TRACED, "traced"), (HIGAS, "higas")])
def test_the_buyer_fetches_the_same_model_again(reader, task, name):
    stored, fetched = f"{name}.safetensors", f"{name}-again.safetensors"
    reader.run(f"task fetch {task} --out {fetched} --account buyer")

    def tensors(file):
        return {key: tensor.tolist() for key, tensor in load_file(reader.folder / file).items()}

    assert tensors(fetched) == tensors(stored)
    (command,) = commands(f"predict {stored}")
    assert_same(reader.run(command.replace(stored, fetched)), RELEASED[command])


def test_a_policy_finds_the_privacy_budget_that_its_data_has_spent(reader):
    policy = Policy.from_file(reader.folder / "policy.toml")
    (data,) = policy.data
    assert (policy.buyers, policy.max_stake, policy.max_round_time) == (("buyer",), 5, 600)
    assert (data.path, data.privacy.epsilon) == (reader.folder / "private.csv", 50)
    assert PrivacyLedger(reader.home).budget(data).spent(data.privacy.delta) == pytest.approx(RELEASED["epsilon"])


def test_a_budget_that_was_booked_by_name_follows_its_rows_to_a_new_name(tmp_path):
    user = Workspace.unpack(tmp_path)
    (data,) = Policy.from_file(user.folder / "policy.toml").data
    renamed = data.model_copy(update={"name": "other", "path": data.path.rename(user.folder / "renamed.csv")})
    assert PrivacyLedger(user.home).budget(renamed).spent(data.privacy.delta) == pytest.approx(RELEASED["epsilon"])


def test_every_token_is_claimed_by_its_owner(user):
    """Settled tasks, one that never opened, one left in mid-round, a station's reward and vouchers, and a deposit."""
    balances = user.claim_everything()
    assert balances == RELEASED["balances"]
    assert sum(balances["at last"].values()) == len(user.addresses) * 1_000_000 * TOKEN  # all that the devnet minted


def test_a_transaction_left_in_a_journal_lands(user):
    assert user.rpc("eth_getTransactionReceipt", RELEASED["waiting transaction"]) is None
    assert user.run("claim --account signed") == []
    assert user.rpc("eth_getTransactionReceipt", RELEASED["waiting transaction"])["status"] == "0x1"


def test_a_company_and_its_station_go_on_trading_forecasts(user):
    """It takes the company's keys and vertical model, and the station's fit. Three of the five were paid for before."""
    bought = user.run(f"higas forecast {HIGAS} --rows 5 {user.start_station()} --account company-1")
    assert_same(bought, RELEASED["forecast"])
    assert bought["paid"] == 2 * TOKEN // 100
    user.kill_daemons()
    assert user.run(f"higas claim {HIGAS} --account station")["vouchers"] == 5 * TOKEN // 100


def test_todays_daemons_finish_the_interrupted_round(user):
    """The one test here that needs new rounds in a version 1 task."""

    def privacy_spent():
        return json.loads((user.home / "state" / "privacy.json").read_text())["budgets"]["homes"]["divergences"]

    two_rounds = privacy_spent()
    for name in ("aggregator-1", "aggregator-2", "aggregator-3"):
        user.start(name, "aggregator run")
    for name in ("posted", "signed"):
        user.start(name, f"trainer run --data {name}.csv --max-stake 5")
    user.start("private", "trainer run --policy policy.toml")
    user.wait_for(lambda: user.run(f"task show {MID_ROUND}")["state"] == "settled")
    user.kill_daemons()

    history = user.run(f"task show {MID_ROUND}")["history"]
    assert [(each["decided"], sorted(each["posted"])) for each in history[1:]] == [(True, [0, 1, 2])] * 3
    assert history[2]["left_out"] == {}
    assert user.run(f"audit {MID_ROUND} --account aggregator-1")["holds"]
    # The saved update was sent as it was, so only the third round is booked.
    assert privacy_spent() == pytest.approx([spent * 3 / 2 for spent in two_rounds])
