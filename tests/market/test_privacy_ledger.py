"""A privacy budget follows a data set's rows."""

import json

import numpy as np
import pytest

from marketplace.roles.seller.daemon import Seller
from marketplace.roles.seller.policy import DataSet, Policy
from marketplace.roles.seller.privacy_ledger import PrivacyLedger
from tests.trading import blobs
from trainer.data.fingerprints import fingerprints
from trainer.training.privacy import Budget, Privacy
from trainer.training.settings import TrainingSettings

PRIVACY, SETTINGS = Privacy(epsilon=1000), TrainingSettings()
ROUND = Budget().spend(PRIVACY, SETTINGS, 100)


@pytest.fixture
def patients(tmp_path):
    def saved(name, numbers):
        (tmp_path / name).write_text("age,weight\n" + "".join(f"{n % 90},{50 + n / 8}\n" for n in numbers))
        return DataSet(path=tmp_path / name, privacy=PRIVACY)

    return saved


def spend(ledger, data):
    return ledger.spend(data, fingerprints(data), SETTINGS, 100)


def rounds(ledger, data):
    return round(ledger.budget(data).divergences[0] / ROUND.divergences[0], 6)


def test_a_budget_follows_the_name_and_every_row(tmp_path, patients):
    ledger = PrivacyLedger(tmp_path)
    spend(ledger, patients("a.csv", range(100)))
    assert rounds(ledger, patients("copy.csv", range(100))) == 1
    assert rounds(ledger, patients("one row in common.csv", range(99, 200))) == 1
    other, replaced = patients("other.csv", range(100, 200)), patients("a.csv", range(500, 600))
    assert (rounds(ledger, other), rounds(ledger, replaced)) == (0, 1)
    for data in (other, replaced, patients("copy.csv", range(100))):
        spend(ledger, data)
    assert rounds(ledger, patients("again.csv", range(100))) == 3
    assert rounds(ledger, patients("merged.csv", range(200))) == 4
    assert rounds(ledger, other) == 1


def test_a_copy_cannot_spend_past_the_limit(tmp_path, patients):
    limit = {"privacy": Privacy(epsilon=ROUND.spent(PRIVACY.delta) * 1.001)}
    first, copy = (patients(name, range(100)).model_copy(update=limit) for name in ("a.csv", "b.csv"))
    assert spend(PrivacyLedger(tmp_path), first) and not spend(PrivacyLedger(tmp_path), copy)


def test_a_budget_of_version_1_counts_against_all_until_a_daemon_has_seen_its_file(trade):
    old, renamed, other = (
        DataSet(path=blobs(trade.folder / f"{name}.npz", 100, seed), privacy=PRIVACY)
        for name, seed in (("old", 1), ("renamed", 1), ("other", 2))
    )
    ledger = PrivacyLedger(trade.home)
    (trade.home / "state/privacy.json").write_text(
        json.dumps({"version": 1, "budgets": {"old.npz": ROUND.model_dump()}})
    )
    assert [rounds(ledger, data) for data in (old, renamed, other)] == [1, 1, 1]
    seller = Seller(trade.session("seller-1"), Policy(data=(old,)))
    seller.stop()
    seller.run()
    assert [rounds(ledger, data) for data in (old, renamed, other)] == [1, 1, 0]
    assert np.array_equal(ledger.budget(old).divergences, ROUND.divergences)
