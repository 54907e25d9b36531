"""What the server answers, without a browser."""

import html
import json
import re
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import requests

from marketplace.client.market import Market
from marketplace.dashboard import charts
from marketplace.dashboard.server import serving
from marketplace.ethereum.chain import Chain
from tests.dashboard.script import strangers, verdict
from trainer.base.errors import InputError
from trainer.task.refusal import Refusal

SECRET = "0123456789secret"
web = requests.Session()
web.trust_env = False


def words(address, status=200, **options):
    """A page's text, once no part of it is loading."""
    deadline = time.monotonic() + 60
    while re.search("aria-busy|<strong>…", (reply := web.get(address, **options)).text):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert reply.status_code == status, reply.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text)).split())


def listed(address):
    return [int(number) for number in re.findall(r'id="task-(\d+)"', web.get(address).text)]


def test_an_empty_market_and_addresses_that_lead_nowhere(url):
    assert "No tasks yet" in words(url)
    assert "No part in any task yet" in words(f"{url}/find?q=seller-1")
    for path in (
        "task/1",
        "task/0",
        f"task/{10**30}",
        "account/0x12",
        "find?q=nobody",
        "?state=odd",
        "static/../pages.py",
    ):
        assert "Nothing here" in words(f"{url}/{path}", 404)


def test_the_market_counts_filters_and_pages_its_tasks(script, url, first):
    enrolling = [first.id, *(script.offer(first) for _ in range(20))]
    running, cancelled, failing = script.offer(first), script.offer(first), script.offer(first, enrol_time=300)
    script.open(running, strangers(3))
    script.close(cancelled)
    # On a busy machine, a page shows the earlier counts until the new ones are ready.
    script.until(lambda: "all tasks 24 enrolling 22 running 1 to close 0 settled 0 cancelled 1" in words(url))
    script.skip(301)
    script.until(lambda: "all tasks 24 enrolling 21 running 1 to close 1 settled 0 cancelled 1" in words(url))
    assert listed(f"{url}/?state=enrolling") + listed(f"{url}/?state=enrolling&page=99") == enrolling[::-1]
    assert [listed(f"{url}/?state={state}") for state in ("running", "to close", "cancelled")] == [
        [running],
        [failing],
        [cancelled],
    ]
    assert re.search(r"wants rows of 8 .* Budget 1,000 .* Guaranteed 500 .* Seats left 3 of 3", words(f"{url}/?page=2"))
    assert "No task is settled" in words(f"{url}/?state=settled")


def test_a_task_and_its_parties_show_silence_and_faulty_votes(script, url, first):
    sellers, number = strangers(13)[10:], script.offer(first, rounds=3)
    script.open(number, sellers)
    script.play(number, 0.7)
    script.post(number, [1, 2])
    assert re.search(
        r"round 2 \(2 of 3 posted\)\. \d+ min left\. Yet to post: 0x\w+…000b", words(f"{url}/task/{number}"), re.I
    )
    script.skip(first.terms.round_time)
    script.propose(number, verdict(0.71, 3), 2)
    script.decide(number, verdict(0.8, 3, refusals={0: Refusal.ABSENT}))

    page = words(f"{url}/task/{number}")
    assert "50.0% ±10.0" in page and "was left out: it posted nothing" in page
    assert re.search(r"2 0\.8000 0\.8000 2 of 3 \S+ proposed; \S+ agreed \S+ voted otherwise", page)
    assert "Rounds delivered 1 of 2 Share 16.7%" in words(f"{url}/account/{sellers[0]}")
    assert "with 1 faulty vote" in words(f"{url}/account/{first.terms.committee[2]}")
    assert "with 0 faulty votes" in words(f"{url}/account/{first.terms.committee[0]}")


def test_only_the_party_that_may_act_gets_a_button_or_a_transaction(script, url, first):
    number, buyer, stranger = script.offer(first), first.terms.buyer, strangers(1)[0]

    def refusal(action, account=buyer, **changes):
        order = {"action": action, "task": number, "account": account, "chain": script.chain.id} | changes
        reply = web.post(f"{url}/transactions", json=order)
        assert reply.status_code == 400
        return reply.json()["error"]

    assert "Top up Cancel task" in words(f"{url}/task/{number}", headers={"X-Wallet": buyer})
    assert "Top up" not in words(f"{url}/task/{number}", headers={"X-Wallet": stranger})
    assert "only the buyer" in refusal("cancel", stranger) and "only the buyer" in refusal("top-up", stranger)
    assert "is enrolling" in refusal("settle") and "is enrolling" in refusal("claim")
    assert "switch it to chain 31337" in refusal("cancel", chain=1)
    assert "no task" in refusal("cancel", task=10**30) and "action" in refusal("transfer")
    totals = {"1,500": "in digits", "-5": "in digits", "NaN": "in digits", "": "in digits", "1.5.0": "in digits"}
    totals |= {"1000": "not the increase", "9" * 99: "cannot be", "9" * 12: "holds", f"1001.{1:019}": "round it"}
    for total, reason in totals.items():
        assert reason in refusal("top-up", total=total)
    script.close(number)
    assert "owes" in refusal("claim", stranger)


def test_it_serves_this_machine_and_its_own_pages_only(script, url, first):
    port = int(url.rpartition(":")[2])
    listeners = [each.laddr for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
    assert [ip for ip, number in listeners if number == port] == ["127.0.0.1"]
    assert web.get(url, headers={"Host": f"localhost:{port}"}).ok
    for path in ("", "task/1", "static/live.js", "nothing"):
        reply = web.get(f"{url}/{path}", headers={"Host": f"rebound.invalid:{port}"})
        assert reply.status_code == 400 and script.market.address not in reply.text
        policy = web.get(f"{url}/{path}").headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert web.post(f"{url}/transactions", data={"action": "cancel"}).status_code == 415
    assert web.post(f"{url}/transactions", json={"total": "1" * 5000}).status_code == 413
    with pytest.raises(InputError, match="another --port"), serving(script.market, port):
        pass


def test_a_failing_node_leaves_what_is_known_and_shows_no_secret(script, first, http_server, tmp_path):
    failing, profile = threading.Event(), script.devnet.profile

    def node(_method, path, body):
        error = {"jsonrpc": "2.0", "id": 0, "error": {"code": -32000, "message": f"no credit for {path}"}}
        return 200, error if failing.is_set() else web.post(profile.rpc, json=body).json()

    hosted = profile.model_copy(update={"rpc": f"{http_server(node)}/v3/{SECRET}"})
    with serving(market := Market(Chain(hosted, tmp_path))) as url:
        words(f"{url}/task/{first.id}")
        unread = script.offer(first)
        market.sync()
        failing.set()
        script.until(lambda: "no credit" in words(f"{url}/task/{first.id}"))
        assert "Flow of money" in words(f"{url}/task/{first.id}")
        assert "The chain cannot be read" in words(f"{url}/task/{unread}", 503)
        assert not [path for path in (first.id, unread) if SECRET in web.get(f"{url}/task/{path}").text]
        failing.clear()
        script.until(lambda: "no credit" not in words(f"{url}/task/{unread}"))


def test_a_slow_ipfs_or_slow_receipts_hold_no_page_up(script, first, http_server, tmp_path):
    released, profile = threading.Event(), script.devnet.profile

    def ipfs(*_):
        released.wait()
        return 500, {"Message": "not found", "Code": 0, "Type": "error"}

    class SlowChain(Chain):
        def each(self, method, arguments, *shared):
            if method != "eth_call":
                released.wait()
            return super().each(method, arguments, *shared)

    with serving(Market(SlowChain(profile.model_copy(update={"ipfs": http_server(ipfs)}), tmp_path))) as url:
        try:
            page = web.get(f"{url}/task/{first.id}", timeout=60).text
        finally:
            released.set()
        assert "IPFS has not given" in page and "Reading the receipts" in page and "Flow of money" in page
        assert "Registry" in words(f"{url}/task/{first.id}")


def test_a_token_that_breaks_when_asked_its_name_takes_no_page_down(script, url, first):
    token, good = strangers(99)[-1], script.chain.rpc("eth_getCode", first.terms.token, "latest")
    script.chain.rpc("anvil_setCode", token, good)
    number = script.offer(first, token=token)
    script.chain.rpc("anvil_setCode", token, "0xfe")  # an invalid instruction, which a node does not call a revert
    for path in ("", f"task/{number}", "find?q=buyer"):
        assert "1,000,000,000,000,000,000,000 base units" in words(f"{url}/{path}")


def test_the_command_serves_every_page_without_torch_and_ends_on_ctrl_c(script, first):
    code = "import atexit, sys; from marketplace import cli; atexit.register(lambda: print(*sys.modules)); cli.main()"
    command, env = [sys.executable, "-c", code, "dashboard", "--port", "0", "--json"], {"FEDMARKET_HOME": script.home}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert all(words(f"{url}/{path}") for path in ("", f"task/{first.id}", "find?q=buyer"))
            process.send_signal(signal.SIGINT)
            loaded, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, errors) == (0, "") and "flask" in loaded.split() and "torch" not in loaded.split()


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (0.098, 0.99), (20.5, 22.36), (5, 5), (0, 0), (1e-9, 2e-9), (0, 2e12)]
)
def test_an_axis_covers_its_range_in_a_few_steps(low, high):
    ticks = charts.ticks(low, high)
    assert ticks[0] <= low and high <= ticks[-1] and 2 <= len(set(ticks)) == len(ticks) <= 6


def plot_of(baseline, target, *rounds):
    rounds = [(baseline, baseline), *rounds]
    history = [{"round": n, "decided": True, "score": s, "best_score": b} for n, (s, b) in enumerate(rounds)]
    return charts.score_plot({"history": history, "baseline": baseline, "target": target, "rounds": 4})


def test_scores_stand_where_the_axis_says():
    plot = plot_of(22.0, 20.0, (21.0, 21.0), (1e9, 21.0), (None, 20.5))
    assert [(mark["x"], mark["y"]) for mark in plot["best"]] == [(0, 0), (25, 50), (50, 50), (75, 75)]
    assert plot["rules"] == [("target", 100), ("baseline", 0)] and len(plot["dots"]) == 2 and plot["break"] is None


@pytest.mark.parametrize(("scores", "heights"), [((10, 100, 96, 98), [100, 80, 40]), ((100, 10, 14, 12), [0, 20, 60])])
def test_a_far_baseline_breaks_the_axis(scores, heights):
    baseline, target, *later = scores
    plot = plot_of(baseline, target, *zip(later, later, strict=True))
    assert [mark["y"] for mark in plot["best"]] == heights and plot["break"] == sum(heights[:2]) / 2
    assert dict(plot["levels"])[baseline] == heights[0]
