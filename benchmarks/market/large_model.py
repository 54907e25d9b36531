"""A trade of a small MLP and of one with 11 million parameters: time and peak memory of each command and role."""

from typing import Any

import click
import numpy as np
import tomlkit
from trading import TINY_RATE, await_daemons, command, peak_mb, processes

from marketplace.cli.output import print_table
from marketplace.cli.processes import new_sandbox
from marketplace.demo import digits, trade
from marketplace.devnet.network import account_names

SELLERS, ROWS = 5, 1000
MODEL = """
from torch import nn

def build():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, {0}), nn.ReLU(), nn.Linear({0}, {1}), nn.ReLU(), nn.Linear({1}, 10)
    )
"""
COMMANDS = (
    "task init --data validation.npz --model model.py:build --rounds 2",
    "task quote task.toml",
    "task publish task.toml --account buyer",
    "task watch 1",
    "task fetch 1 --account buyer --onnx model.onnx",
    "predict model.safetensors test.npz --csv",
    "audit 1 --account aggregator-1",
    "claim --account buyer",
)


def measure(widths: tuple[int, int]) -> dict[str, tuple[Any, int]]:
    """Trade an MLP with these hidden layers. Return the seconds and peak MB of each command and role."""
    with new_sandbox("anvil", SELLERS) as sandbox:
        for name in digits.split(sandbox.home, SELLERS):
            with np.load(sandbox.home / f"{name}.npz") as rows:
                x, y = rows["x"][:ROWS], rows["y"][:ROWS]
            np.savez(sandbox.home / f"{name}.npz", x=x, y=y)
        (sandbox.home / "model.py").write_text(MODEL.format(*widths))
        trade.start_daemons(sandbox, sandbox.home, account_names(SELLERS)[1:])
        await_daemons(sandbox)
        used: dict[str, tuple[Any, int]] = {}
        for line in COMMANDS:
            used[" ".join(line.split()[: 1 + line.startswith("task")])] = command(sandbox, line)
            if "init" in line:
                document: Any = tomlkit.parse((sandbox.home / "task.toml").read_text())
                document["training"]["learning_rate"] = TINY_RATE
                document["market"].update(least_gain=0.1, round_time="1h", decide_time="1h")
                (sandbox.home / "task.toml").write_text(tomlkit.dumps(document))
        for name, process in processes(sandbox).items():
            role = name.partition("-")[0]
            used[role] = None, max(used.get(role, (None, 0))[1], peak_mb(process.pid))
        return used


@click.command(help=__doc__)
def main() -> None:
    small, large = measure((128, 64)), measure((3072, 2800))
    columns = ("small_s", "small_MB", "large_s", "large_MB")
    print_table([{"": name} | dict(zip(columns, (*small[name], *large[name]), strict=True)) for name in small])


if __name__ == "__main__":
    main()
