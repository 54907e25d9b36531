"""Keeping an IPFS node connected to its peers."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from marketplace.client.ipfs import Storage
from marketplace.protocol.errors import Unavailable

log = logging.getLogger("fedmarket")

LOOK_EVERY = 5  # seconds
LONGEST_PAUSE = 60  # looks between two dials of a peer that stays away
GIVE_UP = 400  # dials, which take about a day
MOST_PEERS = 64  # a node with more is on the public network, where it finds others by itself


class PeerKeeper:
    """Watches an IPFS node, and has it dial again the peers that it loses.

    Kubo does not restore a connection that `ipfs swarm connect` made. So in a private swarm, a node that hangs or
    restarts would be alone for good.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._addresses: dict[str, str] = {}  # by peer
        self._retries: dict[str, tuple[int, int]] = {}  # for a lost peer: dials that failed, and the look for the next
        self._looks = 0
        self.peers: int | None = None  # at the last look; None if the node did not answer

    def start(self) -> None:
        """Look now, and then every few seconds for as long as the process lives."""

        def watch() -> None:
            while True:
                time.sleep(LOOK_EVERY)
                self.look()

        self.look()
        threading.Thread(target=watch, daemon=True).start()

    def look(self) -> None:
        """Note the node's peers, and dial the lost ones whose turn has come."""
        try:
            connected = self._storage.peers()
            self.peers = len(connected)
            self._redial(connected)
        except Unavailable as error:
            if self.peers is not None:
                log.warning("%s", error)
            self.peers = None
            self._retries.clear()  # the fault was here, so dial everyone as soon as the node is back

    def _redial(self, connected: dict[str, str]) -> None:
        self._looks += 1
        self._addresses |= connected
        if len(self._addresses) > MOST_PEERS:
            self._addresses = connected if len(connected) <= MOST_PEERS else {}
        self._retries = {peer: self._retries.get(peer, (0, 0)) for peer in self._addresses if peer not in connected}
        due = [peer for peer, (_, look) in self._retries.items() if look <= self._looks]
        with ThreadPoolExecutor(8) as threads:
            reached = list(threads.map(self._storage.dial, due, [self._addresses[peer] for peer in due]))
        for peer, back in zip(due, reached, strict=True):
            failed = self._retries[peer][0] + 1
            self._retries[peer] = failed, self._looks + min(1 + failed // 4, LONGEST_PAUSE)
            if back:
                log.info("IPFS is connected again to its peer %s", peer)
            elif failed >= GIVE_UP:
                del self._addresses[peer]
