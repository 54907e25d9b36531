"""Compile the contracts and write the ABI and bytecode that the installed product ships."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import click
import solcx
import yaml

from marketplace.devnet import tools
from trainer.base.errors import InputError

ROOT = Path(__file__).resolve().parent.parent
MAX_CODE_BYTES = 24_576  # EIP-170
SHIPPED_TEST_CONTRACTS = {"TestToken"}  # a devnet deploys it


def prepare_compiler(root: Path = ROOT) -> None:
    """Point py-solc-x at the pinned compiler, and the remapping of brownie-config.yaml at OpenZeppelin."""
    os.environ["SOLCX_BINARY_PATH"] = str(tools.solc_folder())
    link, task_files = root / ".tools/openzeppelin", tools.openzeppelin()
    if link.resolve() != task_files.resolve():
        link.parent.mkdir(exist_ok=True)
        fresh = link.with_name(f"link-{os.getpid()}")  # brownie and this script may start at the same time
        fresh.symlink_to(task_files)
        fresh.replace(link)


def compile_artifacts(root: Path) -> dict[str, str]:
    """Each shipped file's name and text. They hold no metadata hash, so every checkout gets the same bytes."""
    compiler = yaml.safe_load((ROOT / "brownie-config.yaml").read_text())["compiler"]
    paths = sorted(path.relative_to(root).as_posix() for path in root.glob("contracts/**/*.sol"))
    paths = [p for p in paths if not p.startswith("contracts/test/") or Path(p).stem in SHIPPED_TEST_CONTRACTS]
    settings = {name: compiler["solc"][name] for name in ("optimizer", "viaIR", "remappings")} | {
        "evmVersion": compiler["evm_version"],
        "metadata": {"appendCBOR": False, "bytecodeHash": "none"},
        "outputSelection": {
            path: {"": ["ast"], "*": ["abi", "evm.bytecode.object", "evm.deployedBytecode.object"]} for path in paths
        },
    }
    sources = {path: {"content": (root / path).read_text(encoding="utf-8")} for path in paths}
    prepare_compiler(root)
    with contextlib.chdir(root):
        output = solcx.compile_standard(
            {"language": "Solidity", "sources": sources, "settings": settings}, solc_version=compiler["solc"]["version"]
        )
    for warning in output.get("errors", []):
        click.echo(warning["formattedMessage"], err=True)
    return {
        f"{node['name']}.json": _artifact(node["name"], output["contracts"][path][node["name"]])
        for path in paths
        for node in output["sources"][path]["ast"]["nodes"]
        if node.get("contractKind") == "contract" and not node["abstract"]
    }


def _artifact(name: str, contract: dict[str, Any]) -> str:
    size = len(contract["evm"]["deployedBytecode"]["object"]) // 2
    if size > MAX_CODE_BYTES:
        raise InputError(f"{name} has {size:,} bytes of code and chains take {MAX_CODE_BYTES:,}; make it smaller")
    click.echo(f"{name}: {size:,} of {MAX_CODE_BYTES:,} bytes")
    return (
        json.dumps({"abi": contract["abi"], "bytecode": "0x" + contract["evm"]["bytecode"]["object"]}, indent=1) + "\n"
    )


def export(root: Path, *, check: bool) -> None:
    """Compile the contracts into marketplace/artifacts. With `check`, only fail if those are out of date."""
    folder = root / "marketplace/artifacts"
    fresh = compile_artifacts(root)
    stored = {path.name: path.read_text() for path in folder.glob("*.json")}
    stale = sorted(name for name in fresh | stored if fresh.get(name) != stored.get(name))
    if check and stale:
        raise InputError(f"marketplace/artifacts is stale ({', '.join(stale)}); run `make contracts` and commit")
    folder.mkdir(parents=True, exist_ok=True)
    for name in stale:
        if name in fresh:
            (folder / name).write_text(fresh[name])
        else:
            (folder / name).unlink()


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Write nothing, and fail if the shipped files differ.")
def main(check: bool) -> None:
    """Export the contracts' ABI and bytecode for the installed product."""
    try:
        export(ROOT, check=check)
    except solcx.exceptions.SolcError as error:
        raise SystemExit(error.message) from None
    except InputError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
