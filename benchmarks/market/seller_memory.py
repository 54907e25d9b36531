"""A seller's peak memory while it serves one task, and eight at once, from one large simulated file."""

import time

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tomlkit
from trading import await_daemons, peak_mb

from marketplace.cli.output import print_table
from marketplace.cli.processes import new_sandbox
from marketplace.client.market import Market
from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.ethereum.chain import Chain
from marketplace.home import keystore
from marketplace.roles.buyer import publishing

COLUMNS = [f"x{number}" for number in range(64)]


def write(path, rows, seed):
    """Simulated rows of two classes, as arrays or as a table."""
    x = np.random.default_rng(seed).standard_normal((rows, len(COLUMNS)), np.float32)
    y = (x[:, 0] > 0).astype(np.int64)
    if path.suffix == ".npz":
        np.savez(path, x=x, y=y)
    else:
        pyarrow.parquet.write_table(pa.table([*x.T, y], [*COLUMNS, "y"]), path, use_dictionary=False)


def measure(suffix, rows, tasks):
    """The seller's peak MB once it has posted to each task. Every task scales the rows in its own way."""
    with new_sandbox("anvil", 1) as sandbox:
        home = sandbox.home
        write(home / f"rows{suffix}", rows, 0)
        (home / "policy.toml").write_text("version = 1\nleast_sellers = 1\n")
        sandbox.start("aggregator-1", "aggregator", "run")
        sandbox.start("seller-1", "trainer", "run", "--policy", home / "policy.toml", "--data", home / f"rows{suffix}")
        await_daemons(sandbox)
        buyer = Session(TaskFiles(Market(Chain(sandbox.profile, home))), keystore.load("buyer", home))
        for number in range(1, tasks + 1):
            write(home / f"{number}{suffix}", 500, number)
            data = {"validation": f"{number}{suffix}", "scaling": "buyer"}
            data |= {} if suffix == ".npz" else {"target": "y", "numbers": COLUMNS}
            market = {"budget": 10, "target": 0.0001, "least_gain": 0.1, "rounds": 1, "committee": ["aggregator-1"]}
            market |= {"min_sellers": 1, "max_sellers": 1, "round_time": "1h"}
            task = {"version": 1, "metric": "log_loss", "data": data, "training": {"epochs": 0.1, "batch_size": 256}}
            (home / f"{number}.toml").write_text(tomlkit.dumps(task | {"market": market}))
            publishing.publish(buyer, publishing.Publication.read(home / f"{number}.toml"))
        while sandbox.log("seller-1").read_text().count("posted round") < tasks:
            sandbox.check()
            time.sleep(0.5)
        return peak_mb(sandbox.processes["seller-1"].pid)


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000)
def main(rows):
    peaks = {suffix: [measure(suffix, rows, tasks) for tasks in (1, 8)] for suffix in (".npz", ".parquet")}
    print_table(
        [{"file": k, "one_MB": one, "eight_MB": eight, "ratio": eight / one} for k, (one, eight) in peaks.items()]
    )


if __name__ == "__main__":
    main()
