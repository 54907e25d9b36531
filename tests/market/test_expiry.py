"""The date on which a task's files expire: shown beforehand, and named afterwards."""

from datetime import UTC, datetime

from marketplace.dashboard.server import serving
from marketplace.devnet import Kubo
from tests.dashboard.test_pages import words

DAY = 86_400


def test_the_date_shows_beforehand_and_no_node_is_blamed_afterwards(trade, request):
    trade.start_all()
    number = trade.publish(rounds=1, keep_time="2d")
    assert "kept for 2 days after it is settled" in trade.run("task", "show", number)
    task = trade.finish(number)
    for name in list(trade.processes):
        trade.kill(name)
    until = trade.chain.block(task.closed_in).timestamp + 2 * DAY
    date = f"{datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M}"
    empty = Kubo(trade.folder / "empty")
    request.addfinalizer(empty.stop)
    empty.start()
    fetch = ("task", "fetch", number, "--account", "buyer")

    assert trade.run("task", "show", number, "--json")["files_kept_until"] == until
    assert f"kept until {date}" in trade.run("task", "show", number)
    assert f"kept until {date}" in trade.run(*fetch)
    assert "check that its node is up" in trade.refusal(*fetch, "--ipfs", empty.url)
    with serving(trade.market) as url:
        assert f"Kept until {date}" in words(f"{url}/task/{number}")

    trade.skip(2 * DAY + 1)
    assert f"expired on {date}" in trade.run("task", "show", number)
    refusal = trade.refusal(*fetch, "--ipfs", empty.url)
    assert f"expired on {date}" in refusal and "node" not in refusal
    trade.market.sync()
    with serving(trade.market) as url:
        assert f"files expired on {date}" in words(f"{url}/task/{number}")
