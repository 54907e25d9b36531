"""Time and memory to read the Beijing data, at one and ten times its size; and the commands that read files.

    python benchmarks/reading.py --data FOLDER

FOLDER holds air_beijing/, with the twelve stations' files of the Beijing Multi-Site Air Quality data (Song Xi Chen,
UCI, doi:10.24432/C5RK5G), each gzipped as STATION.csv.gz.

"Once" is all twelve stations in one CSV file. "Ten times" repeats them under new station names. Each measurement runs
in a process of its own. Linux only: peak memory comes from /proc.
"""

import argparse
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

TASK = """version = 2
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
    """Write the task file and CSV files of four sizes into `folder`."""
    stations = [gzip.decompress(file.read_bytes()) for file in sorted((data / "air_beijing").glob("*.csv.gz"))]
    if not stations:
        sys.exit(f"{data / 'air_beijing'} holds no .csv.gz files; see --help")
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
    """Save the task's untrained model, for `predict` to use."""
    from trainer.task.bundle import ValidationBundle

    (folder / "model.safetensors").write_bytes(ValidationBundle.from_file(folder / "task.toml").checkpoint.dumps())


def memory_bytes(field: str) -> int:
    """Read one of this process's memory figures from /proc."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def measure_load(folder: Path, name: str) -> tuple[int, float, int, int]:
    """Load a file, and return the rows used, the CPU seconds, the peak bytes and the tensors' bytes."""
    from trainer.data import load
    from trainer.data.source import Source
    from trainer.task.checkpoint import read_header

    header = read_header((folder / "model.safetensors").read_bytes())
    load(Source(path=folder / "small.csv"), header.spec.recipe, header.statistics)  # so that imports are not timed
    before, start = memory_bytes("VmRSS"), time.process_time()
    examples = load(Source(path=folder / name), header.spec.recipe, header.statistics)
    seconds, peak = time.process_time() - start, memory_bytes("VmHWM") - before
    held = sum({id(array): array.nbytes for array in vars(examples).values() if hasattr(array, "nbytes")}.values())
    return len(examples), seconds, peak, held


def in_own_process(function, *arguments):
    """Call a function in a fresh process, and return its result."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def command_seconds(folder: Path, *arguments: str) -> float:
    """Return the CPU time of one fedmarket command, start-up included."""
    before = os.times()
    command = [sys.executable, "-m", "marketplace", *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(data: Path) -> None:
    """Print both tables of measurements as Markdown."""
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_files(data, folder)
        in_own_process(write_model, folder)
        print("| File | MB | Rows used | CPU s | Peak MB | Tensors MB |\n|---|---|---|---|---|---|")
        for name in ("station.csv", "once.csv", "ten.csv"):
            rows, seconds, peak, held = in_own_process(measure_load, folder, name)
            size = (folder / name).stat().st_size
            print(f"| {name} | {size / 1e6:.1f} | {rows:,} | {seconds:.2f} | {peak / 1e6:.0f} | {held / 1e6:.0f} |")
        print("\n| Command, CPU s | 100 rows | 35,064 rows | 420,768 rows |\n|---|---|---|---|")
        for command in ("data check {} --json", *(f"predict model.safetensors {{}} --{to}" for to in ("csv", "json"))):
            names = ("small.csv", "station.csv", "once.csv")
            times = (f"{command_seconds(folder, *command.format(name).split()):.2f}" for name in names)
            print(f"| `{command.format('FILE')}` | {' | '.join(times)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER", help="the folder that holds air_beijing/")
    main(parser.parse_args().data)
