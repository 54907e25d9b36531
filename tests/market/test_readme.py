"""The README's trade by hand, line for line, through a shell."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from safetensors.numpy import load_file

from marketplace.devnet import Devnet

ROOT = Path(__file__).parents[2]


def test_the_walk_through(tmp_path):
    section = (ROOT / "README.md").read_text().split("## A trade by hand")[1].split("\n## ")[0]
    lines = [line for block in re.findall(r"```sh\n(.*?)```", section, re.S) for line in block.splitlines()]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = {"shell": True, "cwd": tmp_path, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    shell["env"] = os.environ | {"PATH": path, "FEDMARKET_HOME": str(tmp_path / "home")}
    devnet, starting, said = Devnet(tmp_path / "home"), [], {}
    with ExitStack() as cleanup:
        cleanup.callback(devnet.down)
        for line in lines:
            if " run " in line:
                starting.append(cleanup.enter_context(subprocess.Popen(f"exec {line}", **shell)))
                cleanup.callback(starting[-1].terminate)
                continue
            while starting:
                assert "watching" in starting.pop().stdout.readline()
            done = subprocess.run(line, timeout=300, **shell)
            assert done.returncode == 0, done.stdout
            said[" ".join(line.split()[1:3])] = done.stdout
        assert not devnet.status()["running"]
    assert "settled" in said["task watch"] and "seller-3" in said["report payouts"]
    assert float(re.search(r"accuracy (\d\.\d+)", said["task fetch"])[1]) > 0.9
    assert load_file(tmp_path / "model.safetensors")


def test_every_link_in_the_docs_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text())]
    assert links
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), f"{page.name}: {link}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link
