"""`fedmarket demo --dashboard`."""

import os
import signal
import subprocess
import sys

import pytest
import requests


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for the browser by way of xdg-open")
def test_the_demo_opens_its_dashboard_and_keeps_it_until_ctrl_c(tmp_path):
    (opener := tmp_path / "xdg-open").write_text('#!/bin/sh\nprintf %s "$1" > opened\n')
    opener.chmod(0o700)
    command = [sys.executable, "-m", "marketplace", "demo", "--dashboard", "--chain=anvil", "--rounds=1", "--sellers=1"]
    env, direct = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, {"no_proxy": "127.0.0.1"}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True) as demo:
        try:
            said = next(line for line in demo.stderr if line.startswith(("The dashboard stays", "error")))
            url = (tmp_path / "opened").read_text()
            assert url in said
            page = requests.get(f"{url}/task/1", proxies=direct).text
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode == 0 and "Handwritten digits" in page and "All is paid out" in page and "seller-1" in page
