"""Any process can be killed at any moment and started again."""

import shutil
from collections import Counter
from contextlib import ExitStack

from eth_utils import keccak

from tests.promises.rig import SENDS
from tests.trading import MEMBERS, TOKEN


def trade(rig, number, upset):
    """Parties enrol one by one, since the payouts' last digits depend on the order of the seats."""
    rig.complete("buyer", "task", "publish", rig.folder / "task.toml")
    for count, name in enumerate(MEMBERS, 1):
        rig.start(name)
        rig.reach(number, lambda task, count=count: len(task.members) == count)
    for count, name in enumerate(rig.sellers[:2], 1):
        rig.start(name)
        rig.reach(number, lambda task, count=count: len(task.seats) == count)
    upset("enrolling")
    with ExitStack() as last_seller:
        with rig.paused(*MEMBERS):
            rig.start("seller-3")
            rig.reach(number, lambda task: len(task.seats) == 3)
            last_seller.enter_context(rig.paused("seller-3"))
        rig.reach(number, lambda task: len(task.round.posts) == 2)
        upset("training")
        with rig.paused(*MEMBERS[1:]):
            last_seller.close()
            rig.reach(number, lambda task: len(task.round.posts) == 3)
            upset("deciding")
    rig.decided(number, 1)
    upset("a round is decided")
    task = rig.finish(number)
    upset("closed")
    rig.complete("buyer", "claim")
    assert rig.unaccounted(number) == 0
    gains = {name: rig.gain(name) for name in rig.address}
    sent = Counter((each.sender, each.function, each.succeeded) for each in rig.sent())
    return gains, sent, [decision.proposal for decision in task.decisions]


def test_kills_restarts_and_a_wiped_cache_change_no_payout_and_send_nothing_twice(rig):
    rig.task_file(stake=5, rounds=2)
    number, snapshot = rig.market.index.count() + 1, rig.chain.rpc("evm_snapshot")
    calm = trade(rig, number, lambda _: None)
    assert all(calm[0][name] > 10 * TOKEN for name in rig.sellers)
    for name in list(rig.processes):
        rig.kill(name)
    shutil.rmtree(rig.folder / "machines")
    rig.chain.rpc("evm_revert", snapshot)

    def upset(moment):
        if moment == "training":
            rig.until(rig.watching)
            rig.devnet.ipfs.stop(kill=True)
            rig.devnet.down()
            rig.until(lambda: "does not answer" in rig.log("aggregator-1"))
            rig.devnet.up(sellers=0)
        if moment == "a round is decided":
            for name in MEMBERS:
                rig.restart(name, wipe=["cache"])
        rig.restart("aggregator-1")
        rig.restart("seller-1")

    rig.traps = [(names, sent, delivered) for names in SENDS for sent in SENDS[names] for delivered in (False, True)]
    assert trade(rig, number, upset) == calm
    assert not rig.traps
    assert all(rig.chain.receipt("0x" + keccak(hexstr=signed).hex()) for signed in rig.caught)  # and no new one
    assert all(succeeded for _, _, succeeded in calm[1])
