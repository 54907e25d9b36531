"""The order of imports that docs/architecture.md draws, and what the light commands may load."""

import ast
import subprocess
import sys
from pathlib import Path

from marketplace.cli import COMMANDS
from tests.trading import Trade

ROOT = Path(__file__).parents[1]
LAYERS = [
    "errors addresses terms task offer messages merkle envelope abi refusals pricing",
    "files profile keys chain tokens wallet storage deployment index market library party trust daemon devnet",
    "buyer seller aggregator reports quote higas audit doctor",
    "cli dashboard demo __main__",
]
LAYER = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
ONLY_IN = {"web3": "marketplace/chain.py", "ipfshttpclient": "marketplace/storage.py"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down():
    faults = []
    for path in [*ROOT.glob("trainer/**/*.py"), *ROOT.glob("marketplace/**/*.py")]:
        name = path.relative_to(ROOT)
        package, part = name.with_suffix("").parts[:2]
        level = LAYER[part] if package == "marketplace" and part != "__init__" else -1
        for imported in imports(path):
            upward = imported[0] == "marketplace" and LAYER[imported[1]] > level
            if upward or ONLY_IN.get(imported[0], name.as_posix()) != name.as_posix():
                faults.append(f"{name} imports {'.'.join(imported)}")
    assert not faults


def loaded_by(commands, home):
    script = f"""
import sys
from marketplace import cli
for command in {commands!r}:
    try:
        cli.main(command.split())
    except SystemExit as end:
        assert not end.code, command
print(*sys.modules)
"""
    env = {"FEDMARKET_HOME": str(home)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_nothing_heavy(tmp_path):
    loaded = loaded_by(["--help", *(f"{command} --help" for command in COMMANDS)], tmp_path)
    assert "click" in loaded and not loaded & {"torch", "web3", "numpy", "pydantic"}


def test_commands_that_only_use_the_chain_load_no_torch(anvil, tmp_path):
    with Trade(anvil, tmp_path) as trade:
        number = trade.publish()
        commands = ["task list", "task show {}", "report gas {}", "report payouts {}", "aggregator list", "audit {}"]
        commands += [f"{command} --account buyer" for command in ("task top-up {} 2000", "task cancel {}")]
        commands += ["task watch {}", "earnings --account buyer", "claim --account buyer", "doctor"]
        loaded = loaded_by([command.format(number) for command in commands], trade.home)
    assert "marketplace.market" in loaded and "torch" not in loaded


def test_on_a_devnet_a_daemon_limits_its_threads_before_torch_loads(anvil):
    script = """
import sys
from marketplace import cli
from marketplace.cli import serving
serving.serve = lambda daemon: print(sys.modules["torch"].get_num_threads())
cli.main(sys.argv[1:])
"""
    seller = ["trainer", "run", "--account", "seller-1", "--data", __file__]
    for command in (seller, ["aggregator", "run", "--account", "aggregator-1"]):
        done = subprocess.run(
            [sys.executable, "-c", script, *command], env={"FEDMARKET_HOME": str(anvil.folder)}, capture_output=True
        )
        assert done.stdout == b"1\n", done.stderr
