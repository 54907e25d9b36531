"""Trade after trade with the same daemons, under random kills and faults.

    python benchmarks/soak.py --trades 10 --minutes 30

Each party has a home and a Kubo of its own, and waits for two confirmations on a chain with a block every two seconds,
which it reaches through a simulated provider.

The seed fixes which faults are drawn, but not how they fall between the processes. One member and one seller are never
killed, so that their memory can be compared from start to end.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout, suppress
from pathlib import Path

import psutil

from marketplace.devnet import Devnet
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from marketplace.roles.audit import audit
from tests.promises.actors import BAD_POSTS, LIES, HandMember, HandSeller
from tests.promises.operators import Operators
from tests.promises.proxy import TOO_WIDE
from tests.promises.rig import DAY, SENDS
from tests.trading import MEMBERS
from trainer.base.errors import InputError

LIAR, CHEAT = "aggregator-1", "seller-4"
MORTAL = ["aggregator-1", "aggregator-2", "seller-1", "seller-2"]
WITNESSES = ["aggregator-3", "seller-3"]
OUTAGE = 15  # seconds
EVENTS = 24  # a trade of two rounds has a few more before it is settled


class Soak:
    """Runs trades on one rig, and injects and counts the faults."""

    def __init__(self, rig: Operators, seed: int) -> None:
        self.rig, self.random = rig, random.Random(seed)
        self.faults: Counter[str] = Counter()
        self.numbers: list[int] = []
        self._cheat, self._liar = HandSeller(rig, CHEAT), HandMember(rig, LIAR)
        self._floor = 0  # Anvil cannot undo a block from before its restart

    def trade(self) -> None:
        """Run one trade to its payout under randomly drawn faults, and audit it."""
        rig, draw = self.rig, self.random
        bad_post = draw.choice(list(BAD_POSTS)) if draw.random() < 0.4 else None
        lie = draw.choice([*LIES, "silence"]) if draw.random() < 0.3 else None
        rig.proxy.rate = 0.02 * (draw.random() < 0.2)
        rig.proxy.too_wide = draw.choice(list(TOO_WIDE))
        names = draw.choice(list(SENDS))
        rig.traps = [({"buyer", *MORTAL} & set(names), draw.choice(SENDS[names]), draw.random() < 0.5)]
        kinds = {self.kill: 5, self.wipe: 2, self.reorganise: 2, self.crash_ipfs: 1, self.restart_chain: 1}
        kinds |= {self.truncate_cache: 1, self.empty_pages: 2, self.refuse_broadcasts: 2}
        upsets = draw.choices([*kinds, self.freeze_committee], [*kinds.values(), 0.5], k=2)
        due = list(zip(sorted(draw.randrange(2, EVENTS) for _ in upsets), upsets, strict=True))

        if lie:
            rig.kill(LIAR)
        seats, number = 3 + bool(bad_post), rig.market.index.count() + 1
        terms = {"min_sellers": seats, "max_sellers": seats, "stake": 5, "keep_time": 3600}
        rig.complete("buyer", "task", "publish", rig.task_file(top={"title": f"Simulated {number}"}, **terms))
        self.numbers.append(number)

        def closed(task: Task) -> bool:
            if due and len(task.events) >= due[0][0] and not task.lines:
                due.pop(0)[1](task)
                return False
            with suppress(InputError):  # the daemons were quicker
                if lie:
                    self._play_liar(task, lie)
                if bad_post:
                    self._play_cheat(task, bad_post)
            return bool(task.lines)

        task = rig.reach(number, closed, hurry=True)
        if lie:
            rig.start(LIAR)
        rig.finish(number)
        rig.complete("buyer", "claim", number)
        self._cheat.session.claim(rig.task(number))
        rig.until(rig.watching)
        self.faults["kill -9 between signing and the receipt"] += not rig.traps
        self.faults["a silent member"] += lie == "silence"
        self.faults["a trade through a faulty hosted node"] += bool(rig.proxy.rate)
        result = audit(rig.task_files, task, self._liar.session.account.box_key)
        assert result["holds"], result["first_failure"]
        assert not any(self._liar.address in each.copies for each in task.decisions if lie), "a lie stood"

    def _play_liar(self, task: Task, lie: str) -> None:
        if task.phase == Phase.ENROLLING and self._liar.address not in task.members:
            self._liar.accept(task)
        unheard = task.round.number and self._liar.address not in task.round.voters
        if lie in LIES and task.phase == Phase.DECIDING and unheard:
            LIES[lie][0](self._liar, task)
            self.faults["a false proposal"] += 1

    def _play_cheat(self, task: Task, fault: str) -> None:
        seat = task.seat_of(self._cheat.session.address)
        if task.phase == Phase.ENROLLING and seat is None:
            self._cheat.join(task)
        if task.phase == Phase.TRAINING and len(task.round.posts) == 3 and seat not in task.round.posts:
            BAD_POSTS[fault][0](self._cheat, task)
            self.faults["a bad or missing post"] += 1
            if fault == "silent":
                self.rig.skip(10 * DAY)

    def kill(self, _: Task) -> None:
        """Kill a random daemon, and start it again."""
        self.rig.restart(self.random.choice([name for name in MORTAL if name in self.rig.processes]))
        self.faults["kill -9 at a random moment"] += 1

    def wipe(self, _: Task) -> None:
        """Kill a member, delete its cache, and start it again."""
        self.rig.restart("aggregator-2", wipe=["cache"])
        self.faults["kill -9 and a wiped cache"] += 1

    def truncate_cache(self, _: Task) -> None:
        """Kill a seller, cut its cache's files in half, and start it again."""
        self.rig.kill("seller-2")
        for path in (self.rig.machine("seller-2") / "cache").glob("*.sqlite*"):
            os.truncate(path, path.stat().st_size // 2)
        self.rig.start("seller-2")
        self.faults["kill -9 and a truncated cache"] += 1

    def empty_pages(self, _: Task) -> None:
        """Have the provider leave all logs out of its next three pages that have any."""
        self.rig.proxy.empty_pages = 3
        self.faults["three empty pages of logs"] += 1

    def refuse_broadcasts(self, _: Task) -> None:
        """Have the provider answer reads, but refuse every transaction, for a while."""
        self.rig.proxy.refuses_broadcasts = True
        time.sleep(OUTAGE)
        self.rig.proxy.refuses_broadcasts = False
        self.faults[f"broadcasts refused for {OUTAGE} s"] += 1

    def reorganise(self, task: Task) -> None:
        """Replace the chain's last one to four blocks."""
        rig = self.rig
        with rig.paused(*rig.processes):
            time.sleep(0.2)  # for requests that are on their way
            room = rig.chain.block().number - max(task.events[0].block, self._floor)
            if room > 0:
                rig.chain.rpc("anvil_reorg", min(self.random.randint(1, 4), room), [])
                self.faults["a reorganisation of 1 to 4 blocks"] += 1

    def crash_ipfs(self, _: Task) -> None:
        """Kill one party's IPFS node, and start it again."""
        self.rig.until(self.rig.watching)
        node = self.rig.nodes[name := self.random.choice([*MORTAL, *WITNESSES])]
        node.stop(kill=True)
        node.start()
        self.rig.connect(name)
        self.faults["kill -9 of IPFS"] += 1

    def restart_chain(self, _: Task) -> None:
        """Stop the chain, and start it again from its saved state."""
        rig = self.rig
        rig.until(rig.watching)
        with rig.paused(*rig.processes):  # or they would mine before its clock is set forward again
            rig.devnet.chain.stop()
            rig.devnet.up(sellers=0)
            rig.mine_on_a_timer()
        self._floor = rig.chain.block().number
        self.faults["a restart of the chain"] += 1

    def freeze_committee(self, task: Task) -> None:
        """Pause all members until the task has closed without them."""
        rig = self.rig
        if task.decisions:
            with rig.paused(*(name for name in MEMBERS if name in rig.processes)):
                rig.skip(31 * DAY)
                rig.reach(task.id, lambda task: task.lines, hurry=True)
            self.faults["a committee that froze past its deadline"] += 1

    def memory(self) -> dict[str, dict[str, int]]:
        """The memory, threads and open files of the daemons that are never killed."""
        processes = {name: psutil.Process(self.rig.processes[name].pid) for name in WITNESSES}
        return {
            name: {"MB": each.memory_info().rss // 10**6, "threads": each.num_threads(), "files": each.num_fds()}
            for name, each in processes.items()
        }

    def pins_left(self) -> int:
        """Skip past every task's time for keeping files, and count the files that are still pinned."""

        rig = self.rig

        def count() -> int:
            return sum(len(rig.pins(name)) for name in ("buyer", *MORTAL, *WITNESSES))

        rig.skip(DAY)
        for name in list(rig.processes):  # an idle daemon would take minutes to see that the chain's clock has jumped
            rig.restart(name)
        rig.complete("buyer", "claim")
        with suppress(AssertionError):
            rig.until(lambda: not count())
        return count()


def run(rig: Operators, trades: int, minutes: float, seed: int) -> dict[str, object]:
    """Trade until `trades` are done, `minutes` are over or a check fails, and return the report."""
    soak, started, memory, failure, finished = Soak(rig, seed), time.monotonic(), {}, None, 0
    rig.start_all(*MORTAL, *WITNESSES)
    while finished < trades and time.monotonic() < started + 60 * minutes:
        try:
            soak.trade()
        except AssertionError as error:
            failure = f"trade {finished + 1}: {error}"
            break
        finished += 1
        if finished == 1 or finished % 10 == 0 or finished == trades:
            memory[f"after trade {finished}"] = soak.memory()
        print(f"trade {finished}: {soak.faults.total()} faults, {time.monotonic() - started:.0f} s", file=sys.stderr)
    rig.proxy.rate, sent = 0, rig.sent()
    return {
        "trades": trades,
        "finished": finished,
        "failure": failure,
        "paid_out": sum(bool(rig.task(number).earned) for number in soak.numbers),
        "faults_survived": soak.faults.total(),
        "faults": dict(soak.faults.most_common()),
        "hosted_node_faults": dict(rig.proxy.faults),
        "transactions": len(sent),
        "highest_fee_offered_gwei": max((each.max_fee for each in sent), default=0) / 1e9,
        "rpc_calls": rig.proxy.calls.total(),
        "reverted": dict(Counter(each.function for each in sent if not each.succeeded)),
        "unaccounted_base_units": None if failure else rig.unaccounted(*soak.numbers),
        "pins_left": None if failure else soak.pins_left(),
        "memory": memory,
        "seconds": round(time.monotonic() - started),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trades", type=int, default=10)
    parser.add_argument("--minutes", type=float, default=30, help="start no trade after this long")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, default=os.devnull, help="a file for the daemons' logs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it stops its servers
    with tempfile.TemporaryDirectory() as folder, options.log.open("w") as log:
        devnet = Devnet(Path(folder) / "devnet")
        try:
            devnet.up("anvil", sellers=0)
            with redirect_stdout(log), Operators(devnet, Path(folder), sellers=4) as rig:
                result = run(rig, options.trades, options.minutes, options.seed)
        finally:
            devnet.down()
    print(json.dumps(result, indent=2))
    sys.exit(result["finished"] < options.trades or result["unaccounted_base_units"] != 0 or result["pins_left"] != 0)


if __name__ == "__main__":
    main()
