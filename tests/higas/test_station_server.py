"""A company and a station over a real connection: what each receives, and how forecasts are paid."""

import itertools
import threading

import numpy as np
import pytest
from eth_keys.constants import SECPK1_N
from pytest import approx

from marketplace.higas.channels import Voucher
from marketplace.higas.company.station_client import StationClient
from marketplace.higas.connection import Endpoint, SecureConnection
from marketplace.higas.messages import BOUGHT, FOR_SALE, NO_ROW, TIME, Reply, Request
from marketplace.higas.station.server import StationServer
from marketplace.higas.station.vouchers import VoucherStore
from marketplace.higas.station_link import StationLink
from marketplace.protocol.errors import Unavailable
from tests.higas.local import Plain, fitting_of
from tests.trading import Trade
from trainer.base.errors import InputError
from trainer.data.table import read_table
from trainer.higas import exchange
from trainer.higas.cipher import KeyPair
from trainer.higas.station_data import StationData

PRICE = 7
KINDS = ("f8", "f4", "i8", "i4")
TASKS = itertools.count(1)


@pytest.fixture(scope="module")
def trade(anvil, tmp_path_factory):
    return Trade(anvil, tmp_path_factory.mktemp("station"), sellers=2)


@pytest.fixture(scope="module")
def secrets():
    return KeyPair(), KeyPair()


class Pair:
    def __init__(self, trade, member, folder, secrets):
        self.company, self.station = trade.session("seller-1"), trade.session("seller-2")
        self.link = StationLink(
            trade.market, next(TASKS), trade.devnet.profile.token, self.company.address, self.station.address
        )
        self.history, self.fitting = fitting_of(member.source, "gas", ["temperature", "gas"], "2024-01-30")
        self.station_data, self.folder, self.secrets = StationData(member.stations[0].source, "1h", 1), folder, secrets
        self.channel, self.next, self.obstacle = self.link.channel(0), self.history.due[-1] + 3600, None
        self.start()

    def start(self):
        self.server = StationServer(self.link, self.folder, PRICE, lambda: self.station_data, self.admit)
        self.listener = self.server.listen(Endpoint("127.0.0.1", 0), self.station.account)
        self.client = StationClient(
            self.link, self.company.account, Endpoint(*self.listener.server_address), self.secrets
        )

    def stop(self):
        self.client.connection.close()
        self.listener.shutdown()
        self.listener.server_close()

    def admit(self):
        if self.obstacle:
            raise self.obstacle

    def voucher(self, total):
        return self.channel.sign(self.company.account, total)


@pytest.fixture
def pair(trade, simulated, tmp_path, secrets):
    pair = Pair(trade, simulated[0], tmp_path, secrets)
    yield pair
    pair.stop()


def holds(message, column):
    """Whether eight of a column's values stand in a row as text or floats, or some array goes with it as a whole."""
    for start in range(0, len(column) - 8, 97):
        piece = column[start : start + 8]
        spelt = [separator.join(map(repr, piece.tolist())).encode() for separator in (",", ", ")]
        if any(form in message for form in (*spelt, piece.tobytes(), piece.astype("f4").tobytes())):
            return True
    return any(likeness(np.frombuffer(message, kind, len(message) // int(kind[1])), column) > 0.5 for kind in KINDS)


def likeness(array, column):
    """How far any stretch of the array rises and falls with the column, which no scale or offset changes."""
    if len(array) < len(column):
        return 0
    turns, wanted = ((each[1:] > each[:-1]) * 1.0 - (each[1:] < each[:-1]) for each in (array, column))
    size = 1 << len(turns).bit_length()
    return np.abs(np.fft.irfft(np.fft.rfft(turns, size) * np.fft.rfft(wanted, size).conj())).max() / len(wanted)


def test_no_message_holds_the_others_columns_or_labels(pair, simulated, monkeypatch, secrets):
    received, receive = {True: [], False: []}, SecureConnection.receive

    def recorded(connection, *arguments):
        message = receive(connection, *arguments)
        received[threading.current_thread() is threading.main_thread()].append(message)
        return message

    monkeypatch.setattr(SecureConnection, "receive", recorded)
    pair.stop()
    pair.start()
    signal = pair.fitting.consult(pair.client)
    pair.company.send(pair.channel.funding(PRICE))
    pair.client.offers(np.array([pair.next]), 0)
    pair.client.buy(pair.next, 0, pair.voucher(PRICE))
    by_company, by_station, history = received[True], received[False], pair.history
    assert len(by_company) == len(by_station) == 10

    # Heads are nothing but the declared fields, and each body is times, a mask, or ciphertexts of the declared size.
    for head, body in zip(by_station[::2], by_station[1::2], strict=True):
        request = Request.parse(head, "a request")
        times = np.frombuffer(body, TIME, request.rows).astype("M8[s]")
        assert len(body) == request.size and set(times) <= {*history.due, pair.next}
    assert [Reply.parse(head, "a reply").voucher for head in by_company[::2]] == [None] * 5
    assert {*by_company[1], *by_company[7]} <= {NO_ROW, FOR_SALE}

    own = pair.fitting.own.apply(history.recipe, history.examples, np.zeros(len(history.due)))[0]
    weather = read_table(simulated[0].source)["temperature"].numbers()
    companys = [column[:500] for column in (history.usage, history.usage - own, own, weather)]
    stations = [column[:500] for column in pair.station_data.raw(history.due).T[:3]]
    for messages, columns in ((by_station, companys), (by_company, stations)):
        for column in columns:
            assert not any(holds(message, column) for message in messages)
        assert holds(messages[5][:4000] + (3 * column + 1).astype("f4").tobytes(), column)  # the search can find one

    # With its keys the company finds one number a row and two a column, under masks, and no column among them.
    for secret, reply in zip(secrets, (by_company[3], by_company[5]), strict=True):
        assert not any(holds(secret.slots(reply).tobytes(), column) for column in stations)
    assert max(abs(np.corrcoef(signal.values[:500], column)[0, 1]) for column in stations) < 0.95


def test_a_station_answers_one_fit_whatever_is_sent_later_and_across_a_restart(pair):
    history, client = pair.history, pair.client
    signal, past = pair.fitting.consult(client), history.due[history.past]
    assert signal.values == approx(pair.fitting.consult(Plain(pair.station_data)).values, abs=2e-3)
    products = client.products(past, np.eye(2, len(past)))
    pair.stop()
    pair.start()
    assert np.array_equal(pair.client.products(past, np.eye(2, len(past), 2)), products)
    assert np.linalg.norm(products[1]) > 0.8  # still the labels', not a single row's
    assert np.array_equal(pair.client.partials(history.due[::-7][::-1], np.eye(5)[0]), signal.values[::-7][::-1])
    with pytest.raises(InputError, match="only one fit"):
        pair.client.products(past[1:], np.eye(2, len(past) - 1))
    with pytest.raises(InputError, match="sold one by one"):
        pair.client.partials(np.array([pair.next]), np.ones(1))


def test_a_unit_vector_picks_no_raw_column(pair):
    past = pair.history.due[pair.history.past]
    first, second = (pair.station_data.basis(past).apply(pair.station_data.raw(past)) for _ in range(2))
    assert first.T @ first / len(past) == approx(np.eye(first.shape[1]), abs=1e-6)
    assert np.abs(np.diag(first.T @ second) / len(past)).mean() < 0.5  # each basis is turned in secret


def test_a_station_refuses_few_rows_bad_times_and_all_but_times_until_its_pay_is_secured(pair):
    due, client = pair.history.due, pair.client
    for times, words in [(due[:49], "single rows"), (due[:60][::-1], "rising"), (due[:60] - 10**8, "no row")]:
        with pytest.raises(InputError, match=words):
            client.products(times, np.eye(2, len(times)))
    with pytest.raises(InputError, match="no model"):
        client.partials(due, np.ones(1))
    pair.obstacle = Unavailable("cannot read /private/path")
    assert client.covers(due).all()
    with pytest.raises(Unavailable, match=r"^the station refused: it is not ready$"):
        client.products(due, np.eye(2, len(due)))
    assert not list(pair.folder.iterdir())


def test_damaged_coefficients_are_not_kept(pair, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(exchange, "seal_coefficients", lambda *_: b"\xff" * exchange.COEFFICIENT_BYTES)
        with pytest.raises(InputError, match="damaged"):
            pair.fitting.consult(pair.client)
    assert pair.fitting.consult(pair.client).correlation > 0.8


def test_a_forecast_leaves_only_for_a_voucher_that_can_be_cashed_and_is_paid_once(pair, trade):
    signal, client, due = pair.fitting.consult(pair.client), pair.client, pair.history.due
    pair.company.send(pair.channel.funding(3 * PRICE))
    assert client.buy(due[5], 0, pair.voucher(PRICE)) == signal.values[5]
    good = bytes.fromhex(pair.voucher(2 * PRICE).signature)
    twin = good[:32] + (SECPK1_N - int.from_bytes(good[32:64])).to_bytes(32) + bytes([55 - good[64]])
    for voucher, words in [
        (None, "price"),
        (pair.voucher(PRICE), "price"),
        (pair.voucher(2 * PRICE - 1), "price"),
        (pair.voucher(4 * PRICE), "deposit"),
        (pair.channel.sign(pair.station.account, 2 * PRICE), "cashed"),
        (pair.link.channel(1).sign(pair.company.account, 2 * PRICE), "cashed"),
        (Voucher(total=2 * PRICE, signature=twin.hex()), "cashed"),  # recovers the company, but not on chain
    ]:
        with pytest.raises(InputError, match=words):
            client.buy(due[6], 0, voucher)
    pair.stop()
    pair.start()
    offers, held = pair.client.offers(np.array([due[5], due[6], pair.next + 3600]), 0)
    assert (offers.tolist(), held) == ([BOUGHT, FOR_SALE, NO_ROW], pair.voucher(PRICE))
    assert pair.client.buy(due[5], 0, None) == signal.values[5]
    assert pair.server.vouchers.cash(pair.station, pair.station.address, only_under_notice=True) == 0
    pair.company.send(pair.channel.giving_notice())
    with pytest.raises(InputError, match="notice"):
        pair.client.buy(due[6], 0, pair.voucher(2 * PRICE))
    assert pair.server.vouchers.cash(pair.station, pair.station.address, only_under_notice=True) == PRICE
    assert pair.link.open_turn() == 1


def test_any_number_of_vouchers_costs_a_station_one_transaction(pair, trade):
    vouchers, before = VoucherStore(pair.link, pair.folder), trade.balance("seller-2")
    pair.company.send(pair.channel.funding(150 * PRICE))
    for count in range(1, 101):
        vouchers.take(count, PRICE, 0, pair.voucher(count * PRICE))
    cashed = [VoucherStore(pair.link, pair.folder).cash(pair.station, pair.station.address) for _ in range(2)]
    assert cashed == [100 * PRICE, 0] and pair.station.sent == 1
    assert trade.balance("seller-2") - before == 100 * PRICE
