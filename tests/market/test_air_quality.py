"""The manual's worked forecast on chain, with a twelfth seller whose rows are invented."""

import csv
import gzip
import tomllib
from pathlib import Path

from tests.trading import MEMBERS, Trade

EXAMPLE = Path(__file__).parents[2] / "examples/air-quality.toml"


def write_invented(real, path):
    """A station's rows with PM2.5 held for a week at a time, so that the next hour equals the current one."""
    with gzip.open(real, "rt") as source:
        rows = list(csv.DictReader(source))
    with path.open("w") as out:
        writer = csv.DictWriter(out, rows[0])
        writer.writeheader()
        writer.writerows(row | {"PM2.5": rows[place - place % 168]["PM2.5"]} for place, row in enumerate(rows))
    return path


def test_eleven_stations_beat_what_the_buyer_trains_alone(anvil, shared_data, tmp_path):
    *stations, buyer = sorted((shared_data / "air_beijing").glob("*.csv.gz"))
    files = [*stations, write_invented(stations[0], tmp_path / "invented.csv")]
    example = tomllib.loads(EXAMPLE.read_text())
    example["data"]["validation"] = str(buyer)
    with Trade(anvil, tmp_path, sellers=12) as trade:
        trade.start_all(*MEMBERS)
        for name, file in zip(trade.sellers, files, strict=True):
            trade.start(name, "--data", file)
        task = trade.finish(trade.publish(top=example, **example["market"] | {"max_sellers": 12, "rounds": 4}))
        shown = trade.run("task", "show", task.id, "--json")
        assert 17 < shown["baseline"] < 17.5 and shown["score"] <= 16.75  # the last observed value gives 18.12
        assert trade.gain("seller-12") <= 0.02 * task.earned
        assert sum(trade.gain(name) for name in trade.sellers) == task.earned > 0
