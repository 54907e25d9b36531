"""Plant faults in a scratch copy of the contracts, one at a time, and see whether `brownie test` catches each.

The gas tests are left out, since the snapshot notices any change at all.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from scripts.export import ROOT

# What goes wrong: the contract, the text that is right, and the text that takes its place.
FAULTS = {
    "A decision is overdue one second early": ("Status", "<= self.decideTime()", "< self.decideTime()"),
    "The terms' hash leaves out the committee": ("Digests", "add(FIXED_TERMS_BYTES, size))", "FIXED_TERMS_BYTES)"),
    "Half of a committee is a quorum": ("Registry", "quorum <= size / 2", "quorum < (size + 1) / 2"),
    "A new proposal keeps the old one's votes": ("Aggregation", "(id, voter, ", "(id, member.backers | voter, "),
    "An endorsement does not save the bond": ("Aggregation", "[msg.sender].lastVoted", "[proposer].lastVoted"),
    "Stakes are judged by a draw one round off": ("Settlement", "(status.round() - 1) *", "status.round() *"),
    "Cancelling forgets top-ups": ("Settlement", "terms, _budget(stored, terms));", "terms, terms.budget);"),
    "A claim may name any token": ("Digests", "mstore(add(free, 0x40), wideToken)", "mstore(add(free, 0x40), 0)"),
    "A hook may claim during a deposit": ("PayChannel", "_checkNoDepositUnderWay();", ""),
    "The payer may reclaim in the payee's last second": ("PayChannel", "<= balance.endsAt", "< balance.endsAt"),
}
COPIED = ("contracts", "marketplace", "trainer", "scripts", "tests/contracts")


def first_failure(project: Path) -> str | None:
    """Run the contracts' tests in `project`, and return the first to fail, or None."""
    tests = sorted(project.glob("tests/contracts/test_*.py"), key=lambda path: (path.stem != "test_stateful", path))
    command = [str(Path(sys.executable).with_name("brownie")), "test"]
    command += [*(str(path.relative_to(project)) for path in tests if path.stem != "test_gas"), "-x", "-q", "--tb=no"]
    environment = os.environ | {"PYTHONPATH": str(project)}
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    if failed := re.search(r"^FAILED tests/contracts/(\S+::\S+)", done.stdout, re.MULTILINE):
        return failed[1]
    if done.returncode:
        raise click.ClickException(f"the tests did not run:\n{done.stdout}{done.stderr}")
    return None


@click.command(help=__doc__)
@click.argument("numbers", type=click.IntRange(1, len(FAULTS)), nargs=-1)
def main(numbers: tuple[int, ...]) -> None:
    missed = 0
    click.echo("| Fault | First test to fail |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for name in COPIED:
            shutil.copytree(ROOT / name, project / name)
        for path in ROOT.glob("brownie[-_]*"):
            shutil.copy(path, project)
        for number in numbers or range(1, len(FAULTS) + 1):
            fault, (contract, right, wrong) = list(FAULTS.items())[number - 1]
            path = project / f"contracts/{contract}.sol"
            sound = path.read_text()
            if sound.count(right) != 1:
                raise click.ClickException(f"{path.name} does not have `{right}` exactly once; update this script")
            path.write_text(sound.replace(right, wrong))
            failure = first_failure(project)
            path.write_text(sound)
            missed += failure is None
            click.echo(f"| {fault} | {f'`{failure}`' if failure else 'none'} |")
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
