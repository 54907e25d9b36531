"""Lint the contracts with the pinned solhint. Warnings fail too.

.solhint.json leaves imports to the compiler, and gas to the snapshot that the contract tests compare.
"""

import subprocess
from pathlib import Path

from marketplace.devnet import tools

if __name__ == "__main__":
    # --disc turns off the check for updates.
    command = [tools.node(), tools.solhint(), "--disc", "--noPoster", "--max-warnings=0", "contracts/**/*.sol"]
    raise SystemExit(subprocess.run(command, cwd=Path(__file__).resolve().parent.parent).returncode)
