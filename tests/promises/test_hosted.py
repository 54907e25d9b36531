"""Trading through a hosted node, on a chain with timed blocks, rising fees and reorganisations."""

import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from marketplace.ethereum.fees import GWEI
from tests.promises.proxy import HostedNode
from tests.trading import MEMBERS

CAP = 40  # gwei
CONFIRMATIONS = 2


class Miner:
    """A block every 0.15 s. The base fee climbs tenfold and falls back, again and again."""

    def __init__(self, chain):
        self.chain, self.lock, self.spike = chain, threading.Lock(), False
        self._stopped = threading.Event()

    @contextmanager
    def running(self):
        self.chain.rpc("evm_setAutomine", False)
        thread = threading.Thread(target=self._mine)
        thread.start()
        try:
            yield self
        finally:
            self._stopped.set()
            thread.join()
            self.chain.rpc("evm_setAutomine", True)

    def _mine(self):
        blocks = 0
        while not self._stopped.wait(0.15):
            with self.lock:
                gwei = 2 * CAP if self.spike else 4 * 1.125 ** (blocks % 20)
                blocks += 1
                self.chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(int(gwei * GWEI)))
                self.chain.rpc("evm_mine")


def test_each_transaction_lands_once_under_the_cap_with_two_tasks_on_every_key(make_rig):
    rig = make_rig(proxy=HostedNode)
    for settings in rig.settings.values():
        settings |= {"confirmations": CONFIRMATIONS, "max_fee_gwei": CAP}
    rig.proxy.log_range = 5
    numbers = [rig.market.index.count() + step for step in (1, 2)]
    rig.chain.rpc("anvil_mine", HostedNode.LAG)

    with Miner(rig.chain).running() as miner:
        for budget in (1000, 2000):
            rig.complete("buyer", "task", "publish", rig.task_file(f"{budget}.toml", budget=budget, rounds=1, stake=5))
        miner.spike = True
        rig.until(lambda: rig.chain.block().base_fee > CAP * GWEI)
        rig.start_all()
        rig.until(lambda: all("over the cap" in rig.log(name) for name in rig.processes))
        miner.spike = False

        # Undo a confirmed decision, and whatever was built on it.
        opening = next(event for event in rig.decided(numbers[0], 0).events if event.name == "Decided")
        rig.reach(numbers[0], lambda task: task.rounds[1].posts)
        with miner.lock:
            before = rig.sent()
            rig.chain.rpc("anvil_reorg", rig.chain.block().number - opening.block + 1, [])
            assert not rig.task(numbers[0]).decisions
        undone = [each for each in before if each.block >= opening.block]

        for number in numbers:
            rig.finish(number)
        rig.complete("buyer", "claim")

    sent = rig.sent()
    assert Counter(
        each.function for each in sent if each.succeeded and each.function not in ("propose", "endorse")
    ) == {**{"publish": 2, "accept": 6, "join": 6, "approve": 14, "post": 6, "settle": 2, "claim": 14}}
    for played in (played for number in numbers for played in rig.task(number).rounds):
        assert played.open_candidates == played.candidates  # nobody proposed twice
    # What was signed on the lost branch may come back out of order, and then fails without effect.
    assert sum(not each.succeeded for each in sent) <= len(undone) + len(rig.processes)
    assert max(each.max_fee for each in sent) == CAP * GWEI
    assert rig.unaccounted(*numbers) == 0
    assert all(rig.gain(name) > 0 for name in rig.processes)
    assert all(rig.proxy.faults[fault] for fault in HostedNode.FAULTS), rig.proxy.faults


@pytest.mark.parametrize("command", ["aggregator run", "trainer run --data seller-1.npz", "task publish task.toml"])
def test_a_wrong_chain_id_or_contract_address_is_refused(module_rig, command):
    rig = module_rig
    rig.task_file()
    words = [*command.split(), "--account", MEMBERS[0]]
    assert "not chain 1;" in rig.refusal(*words, "--chain-id", 1)
    for address in (rig.address["buyer"], rig.devnet.profile.token, rig.market.channel.address):
        assert "is not a market" in rig.refusal(*words, "--market", address)
    assert not rig.sent()
