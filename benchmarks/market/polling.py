"""What idle daemons ask of their node, and how long a round then takes.

    python benchmarks/market/polling.py [--checkout FOLDER]

It uses the soak's rig, without faults, on a chain whose id is not a development chain's. Calls are counted at the
simulated provider, each call of a batch apart. `--checkout` runs the parties from another checkout, to compare with.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from typing import Any

from marketplace.devnet import Devnet
from marketplace.roles.polling import LINGER, RESTING_SYNC
from tests.promises.operators import Operators
from tests.promises.rig import Interpreter

CHAIN_ID, ROUNDS = 84532, 8


class FromCheckout(Operators):
    """Each party is a new interpreter that imports fedmarket from `checkout`."""

    checkout: Path

    def start(self, name: str, *command: object) -> None:
        """Start the party's daemon, or another command as that party."""
        self.settings[name]["devnet"] = True  # or an account without a password would not sign on this chain
        self._earlier_log[name] = 0
        environment = os.environ | {"FEDMARKET_HOME": str(self.machine(name)), "PYTHONPATH": str(self.checkout)}
        words = [sys.executable, "-m", "marketplace", *map(str, command or self.command(name))]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = Interpreter(words, cwd=self.checkout, env=environment, stdout=log, stderr=log)


def measure(rig: FromCheckout) -> dict[str, Any]:
    """Count the calls of six idle daemons, and then time a trade's rounds by their blocks."""

    def hourly(before: Any, since: float) -> int:
        return round(max(rig.proxy.calls[name] - before[name] for name in rig.processes) * 3600 / (time.time() - since))

    rig.start_all()
    rig.until(rig.watching)
    time.sleep(LINGER / 3)
    start = rig.proxy.calls.copy(), time.time()
    time.sleep(2 * RESTING_SYNC)
    idle, number = hourly(*start), rig.market.count() + 1
    top = {"metric": "log_loss"}  # whose target is out of reach, so that every round is played
    rig.complete("buyer", "task", "publish", rig.task_file(top=top, target=0.001, rounds=ROUNDS))
    rig.decided(number, 0)
    start = rig.proxy.calls.copy(), time.time()
    while len((task := rig.task(number)).decisions) <= ROUNDS:
        time.sleep(2)
    decided = [rig.chain.block(event.block).timestamp for event in task.events if event.name == "Decided"]
    rounds = [later - earlier for earlier, later in pairwise(decided)]
    return {
        "idle_calls_an_hour": idle,
        "calls_an_hour_in_a_round": hourly(*start),
        "seconds_to_open": decided[0] - rig.chain.block(task.events[0].block).timestamp,
        "seconds_a_round": statistics.mean(rounds),
        "rounds": rounds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[2])
    FromCheckout.checkout = parser.parse_args().checkout.resolve()
    with tempfile.TemporaryDirectory() as folder:
        devnet = Devnet(Path(folder) / "devnet")
        try:
            devnet.up("anvil", sellers=0, arguments=[f"--chain-id={CHAIN_ID}"])
            with redirect_stdout(sys.stderr), FromCheckout(devnet, Path(folder)) as rig:
                result = measure(rig)
        finally:
            devnet.down()
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
