"""Run Slither on the contracts but for the test tokens. It fails on any finding of medium or high severity.

Slither's pins conflict with brownie's, so install slither-analyzer in an environment of its own, and name its program.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import click
import yaml

from marketplace.devnet import tools
from scripts.export import ROOT, prepare_compiler


@click.command(help=__doc__)
@click.argument("slither", type=click.Path(exists=True, dir_okay=False, resolve_path=True))
def main(slither: str) -> None:
    prepare_compiler()
    compiler = yaml.safe_load((ROOT / "brownie-config.yaml").read_text())["compiler"]
    settings = {name: compiler["solc"][name] for name in ("optimizer", "viaIR", "remappings")}
    sources = {f"contracts/{path.name}": {"content": path.read_text()} for path in ROOT.glob("contracts/*.sol")}
    with tempfile.TemporaryDirectory() as folder:
        request = Path(folder) / "input.json"
        request.write_text(json.dumps({"language": "Solidity", "sources": sources, "settings": settings}))
        command = [slither, str(request), "--compile-force-framework=Solc-json", "--fail-medium", "--disable-color"]
        command += [f"--solc={tools.solc_folder()}/solc-v{compiler['solc']['version']}", "--filter-paths=openzeppelin"]
        raise SystemExit(subprocess.run(command, cwd=ROOT).returncode)


if __name__ == "__main__":
    main()
