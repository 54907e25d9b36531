"""examples/air-quality.toml through `fedmarket simulate`: its error, how shares repeat, and what invented rows earn.

python benchmarks/air_quality.py --data DATA [--seeds 3]
"""

import csv
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scenarios
import tomlkit


def invent(real, path):
    """Copy a station's file with PM2.5 held for a week at a time, so that the next hour equals the current one."""
    with gzip.open(real, "rt") as source, path.open("w") as out:
        header, *rows = csv.reader(source)
        at = header.index("PM2.5")
        held = ([*row[:at], rows[place - place % 168][at], *row[at + 1 :]] for place, row in enumerate(rows))
        csv.writer(out).writerows([header, *held])
    return path


def simulate(task, files, seed):
    """Run `fedmarket simulate`, and return the baseline, the score and the sellers' shares."""
    command = [sys.executable, "-m", "marketplace", "simulate", task, "--json", f"--seed={seed}"]
    output = subprocess.run([*command, *(f"--seller={file}" for file in files)], check=True, stdout=subprocess.PIPE)
    result = json.loads(output.stdout)
    return result["baseline"], result["score"], [seller["share"] for seller in result["sellers"]]


def main():
    arguments = scenarios.parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    *stations, buyer = sorted((options.data / "air_beijing").resolve().glob("*.csv.gz"))
    written = tomlkit.parse((scenarios.ROOT / "examples/air-quality.toml").read_text())
    written["data"]["validation"] = str(buyer)
    with tempfile.TemporaryDirectory() as folder:
        (task := Path(folder) / "task.toml").write_text(written.as_string())
        files = [*stations, invent(stations[0], Path(folder) / "invented.csv")]
        baselines, scores, shares = zip(*(simulate(task, files, seed) for seed in range(options.seeds)), strict=True)
    shares = np.array(shares)
    lines = [[file.name.split(".")[0], *(f"{s:.3f}" for s in row)] for file, row in zip(files, shares.T, strict=True)]
    lines.append([f"RMSE (baseline {baselines[0]:.2f})", *(f"{score:.2f}" for score in scores)])
    print(scenarios.table(["share", *(f"seed {seed}" for seed in range(options.seeds))], lines))
    print(f"\nThe stations' shares correlate at least {np.corrcoef(shares[:, :-1]).min():.2f} between seeds.")


if __name__ == "__main__":
    main()
