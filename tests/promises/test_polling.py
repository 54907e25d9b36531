"""What a daemon asks of its node while nothing happens, in simulated time, and how it outlives a full disk."""

import os
import resource
import time
from types import SimpleNamespace

import pytest

from marketplace.client import event_index
from marketplace.home.atomic_files import write_private
from marketplace.roles import polling
from tests.promises.bare import BareTask, market_of
from tests.promises.proxy import Provider
from tests.trading import MEMBERS

SELLER, STEP = "seller-1", 2  # seconds


@pytest.fixture
def idle(make_rig, monkeypatch):
    """A poller behind a node that serves ten blocks of logs, and `wait`, which lets time and blocks pass."""
    rig, clock = make_rig(proxy=Provider), SimpleNamespace(now=0.0, synced=0.0)
    rig.settings[SELLER], rig.proxy.log_range = {"confirmations": 2}, 10
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(event_index.EventIndex, "age", property(lambda index: clock.now - getattr(index, "at", 0)))
    market = market_of(rig, SELLER)
    sync = market.index.sync

    def timed_sync(*arguments):
        head, market.index.at = sync(*arguments), clock.now
        return head

    market.index.sync, poller = timed_sync, polling.Poller(market, "daemon")

    def wait(seconds, own=(), until=lambda: False):
        """The calls that were made."""
        before, started = rig.proxy.calls[SELLER], clock.now
        while clock.now < started + seconds and not until():
            clock.now += STEP
            rig.chain.rpc("anvil_mine", 1)
            poller.poll(own, busy=False)
        return rig.proxy.calls[SELLER] - before

    return rig, market, wait


def test_an_idle_daemon_makes_under_500_calls_an_hour_and_soon_sees_a_new_task(idle):
    rig, market, wait = idle
    wait(10)
    assert 0 < 4 * wait(900) < 500
    number = BareTask(rig).number
    wait(polling.PROBE_PAUSE + 3 * STEP, until=lambda: number in market.index.publications())
    assert number in market.index.publications()


def test_a_daemon_that_waits_for_enrolment_rests_and_soon_sees_it_end(idle):
    rig, market, wait = idle
    bare = BareTask(rig)
    wait(60)
    own = [market.task(bare.number)]
    assert 0 < 10 * wait(360, own) < 500
    bare.enrol()
    wait(2 * polling.PROBE_PAUSE + 3 * STEP, own, until=lambda: market.index.logs(bare.number)[1:])
    assert len(market.index.logs(bare.number)) == len(bare.task.events)


def test_a_daemon_waits_out_a_full_disk_and_goes_on(rig):
    """The limit on the size of a process's files stands in for the disk: any longer write fails."""
    name = MEMBERS[0]
    rig.start(name)
    rig.until(rig.watching)
    pid = rig.processes[name].pid
    room = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (len(rig.log(name)) + 2000, room[1]))
    number = rig.publish()
    rig.until(lambda: "cannot write the cache" in rig.log(name))
    time.sleep(0.5)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, room)
    rig.reach(number, lambda task: task.members)


def test_a_daemon_outlives_a_cache_that_is_damaged_while_it_runs(rig):
    name = MEMBERS[0]
    rig.start(name)
    rig.until(rig.watching)
    market = market_of(rig, name)
    for table in ("events", "tips"):
        market.index._rows(f"DROP TABLE {table}")
    number = rig.publish()
    rig.reach(number, lambda task: task.members)
    assert "is being rebuilt" in rig.log(name)


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_private(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_private(tmp_path / "file", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]
