"""Time and memory to read the Beijing data, at one and ten times its size; and the commands that read files.

    python benchmarks/reading.py [../shared/data]

"Once" is all twelve stations in one CSV file. "Ten times" repeats them under new station names. Each measurement runs
in a process of its own. Linux only: peak memory comes from /proc.
"""

import gzip
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

TASK = """version = 1
metric = "rmse"
[data]
validation = "station.csv"
target = "PM2.5"
reference = "PM2.5"
numbers = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]
categories = {wd = []}
time = ["year", "month", "day", "hour"]
series = "station"
step = "1h"
horizon = 1
lags = {"PM2.5" = [1, 2, 3, 23, 24]}
calendar = ["hour", "weekday", "yearday"]
impute = "last"
"""


def write_files(data: Path, folder: Path) -> None:
    stations = [gzip.decompress(file.read_bytes()) for file in sorted((data / "air_beijing").glob("*.csv.gz"))]
    (folder / "task.toml").write_text(TASK)
    (folder / "station.csv").write_bytes(stations[0])
    lines = stations[0].splitlines(keepends=True)
    (folder / "small.csv").write_bytes(b"".join(lines[:101]))
    for name, copies in (("once", 1), ("ten", 10)):
        with (folder / f"{name}.csv").open("wb") as file:
            file.write(lines[0])
            for copy in range(copies):
                for station in stations:
                    rows = station.partition(b"\n")[2].replace(b"\r", b"")
                    file.write(rows.replace(b'"\n', b'%d"\n' % copy))


def write_model(folder: Path) -> None:
    from trainer.task.bundle import ValidationBundle

    (folder / "model.safetensors").write_bytes(ValidationBundle.from_file(folder / "task.toml").checkpoint.dumps())


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def measure_load(folder: Path, name: str) -> tuple[int, float, int, int]:
    from trainer.data import load
    from trainer.data.source import Source
    from trainer.task.checkpoint import read_header

    header = read_header((folder / "model.safetensors").read_bytes())
    load(Source(path=folder / "small.csv"), header.spec.recipe, header.statistics)  # imports
    before, start = memory("VmRSS"), time.process_time()
    examples = load(Source(path=folder / name), header.spec.recipe, header.statistics)
    seconds, peak = time.process_time() - start, memory("VmHWM") - before
    held = sum({id(array): array.nbytes for array in vars(examples).values() if hasattr(array, "nbytes")}.values())
    return len(examples), seconds, peak, held


def alone(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def command_seconds(folder: Path, *arguments: str) -> float:
    before = os.times()
    command = [sys.executable, "-m", "marketplace", *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(data: Path) -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_files(data, folder)
        alone(write_model, folder)
        print("| File | MB | Rows used | CPU s | Peak MB | Tensors MB |\n|---|---|---|---|---|---|")
        for name in ("station.csv", "once.csv", "ten.csv"):
            rows, seconds, peak, held = alone(measure_load, folder, name)
            size = (folder / name).stat().st_size
            print(f"| {name} | {size / 1e6:.1f} | {rows:,} | {seconds:.2f} | {peak / 1e6:.0f} | {held / 1e6:.0f} |")
        print("\n| Command, CPU s | 100 rows | 35,064 rows | 420,768 rows |\n|---|---|---|---|")
        for command in ("data check {} --json", *(f"predict model.safetensors {{}} --{to}" for to in ("csv", "json"))):
            names = ("small.csv", "station.csv", "once.csv")
            times = (f"{command_seconds(folder, *command.format(name).split()):.2f}" for name in names)
            print(f"| `{command.format('FILE')}` | {' | '.join(times)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"))
