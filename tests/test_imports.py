"""What the light commands may load."""

import subprocess
import sys

from marketplace.cli import COMMANDS
from tests.trading import Trade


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
    assert "marketplace.client.market" in loaded and "torch" not in loaded


def test_on_a_devnet_a_daemon_limits_its_threads_before_torch_loads(anvil):
    script = """
import sys
from marketplace import cli
from marketplace.cli import serving
serving.serve = lambda *_: print(sys.modules["torch"].get_num_threads())
cli.main(sys.argv[1:])
"""
    seller = ["trainer", "run", "--account", "seller-1", "--data", __file__]
    for command in (seller, ["aggregator", "run", "--account", "aggregator-1"]):
        done = subprocess.run(
            [sys.executable, "-c", script, *command], env={"FEDMARKET_HOME": str(anvil.folder)}, capture_output=True
        )
        assert done.stdout == b"1\n", done.stderr
