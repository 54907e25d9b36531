"""brownie imports this file whenever it loads the project. It hands brownie the project's pinned tools."""

import os
import warnings

from marketplace.devnet import tools
from scripts.export import prepare_compiler

prepare_compiler()
_folders = [str(program.parent) for program in (tools.node(), tools.ganache(), tools.anvil())]
os.environ["PATH"] = os.pathsep.join([*_folders, os.environ["PATH"]])
os.environ |= tools.GANACHE_ENVIRONMENT
warnings.filterwarnings("ignore", r"rpc\.\w+ should not be called directly")  # brownie trips its own check
