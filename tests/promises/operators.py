"""Rigs that come closer to how operators run the product."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from marketplace.client.ipfs import Storage
from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.devnet import Kubo
from marketplace.home import keystore
from tests.promises.proxy import HostedNode
from tests.promises.rig import Rig
from tests.trading import MEMBERS

BLOCK_TIME, CONFIRMATIONS = 2, 2


class Machines(Rig):
    """Each party has an IPFS node of its own. The rig itself reads through the first member's."""

    def __init__(self, devnet, folder, **options):
        self.storages = {}
        super().__init__(devnet, folder, **options)
        self.nodes = {name: Kubo(folder / "ipfs" / name, swarm=True) for name in self.address}
        with ExitStack() as cleanup:
            for node in self.nodes.values():
                cleanup.callback(node.stop, kill=True)
            with ThreadPoolExecutor() as threads:
                list(threads.map(Kubo.start, self.nodes.values()))
            self.storages = {name: Storage(node.url) for name, node in self.nodes.items()}
            for name, node in self.nodes.items():
                self.settings[name] = {"ipfs": node.url}
                self.connect(name)
            self._cleanup = cleanup.pop_all()
        self.task_files.storage = self.storages[MEMBERS[0]]

    def __exit__(self, *error):
        with self._cleanup:
            super().__exit__(*error)

    def ipfs_of(self, name):
        return self.nodes[name]

    def session(self, name):
        task_files = TaskFiles(self.market)
        if self.storages:
            task_files.storage = self.storages[name]
        return Session(task_files, keystore.load(name, self.home))

    def connect(self, name):
        """Peer a member with every other party, and any other party with the members."""
        for other in set(self.address if name in MEMBERS else MEMBERS) - {name}:
            self.storages[name]._request("/swarm/connect", self.storages[other]._request("/id")["Addresses"][0])

    def pins(self, name):
        return set(self.storages[name]._request("/pin/ls", type="recursive", name="fedmarket").get("Keys") or {})


class Operators(Machines):
    """Also a block every two seconds, two confirmations, and a provider with real ones' limits and errors."""

    quiet_seconds = 15

    def __init__(self, devnet, folder, **options):
        super().__init__(devnet, folder, proxy=HostedNode, **options)
        self.proxy.rate = 0
        for settings in self.settings.values():
            settings["confirmations"] = CONFIRMATIONS
        self.chain.rpc("anvil_mine", CONFIRMATIONS)  # for the members' registrations
        self.mine_on_a_timer()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.chain.rpc("evm_setIntervalMining", 0)
        self.chain.rpc("evm_setAutomine", True)

    def mine_on_a_timer(self):
        self.chain.rpc("evm_setAutomine", False)
        self.chain.rpc("evm_setIntervalMining", BLOCK_TIME)
