import socket
from concurrent.futures import ThreadPoolExecutor

import eth_account
import pytest

from marketplace.higas.connection import Endpoint, SecureConnection
from marketplace.home.keystore import Account
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError

COMPANY, STATION, STRANGER = (Account(name, eth_account.Account.create()) for name in ("company", "station", "other"))


@pytest.fixture
def connect():
    """Both ends of a loopback connection, as futures."""
    opened = []

    def answer(server, account):
        sock = server.accept()[0]
        opened.append(sock)
        try:
            return SecureConnection(sock, account, COMPANY.address, "task 1", calling=False)
        except Unavailable:
            sock.close()
            raise

    def connect(caller=COMPANY, answerer=STATION, purpose="task 1"):
        with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
            answered = threads.submit(answer, server, answerer)
            return threads.submit(
                SecureConnection.call, Endpoint(*server.getsockname()), caller, STATION.address, purpose
            ), answered

    yield connect
    for sock in opened:
        sock.close()


def test_what_is_sent_arrives_and_is_not_on_the_network(connect):
    company, station = (end.result() for end in connect())
    company.send(b"a column" * 9, 5)
    assert b"column" not in station._socket.recv(1000, socket.MSG_PEEK)
    assert station.receive(72, 5) == b"a column" * 9
    station.send(b"", 5)
    assert company.receive(0, 5) == b"" and company.bytes == station.bytes


@pytest.mark.parametrize("wrong", [{"caller": STRANGER}, {"answerer": STRANGER}, {"purpose": "task 2"}])
def test_another_account_or_task_gets_no_connection(connect, wrong):
    assert all(isinstance(end.exception(), Unavailable) for end in connect(**wrong))


@pytest.mark.parametrize("fault", ["replayed", "reflected", "changed"])
def test_a_frame_counts_once_and_as_it_was(connect, fault):
    company, station = (end.result() for end in connect())
    company.send(b"voucher", 5)
    frame = station._socket.recv(1000, socket.MSG_PEEK if fault == "replayed" else 0)
    if fault == "replayed":
        station.receive(7, 5)
    sender, reader = (station, company) if fault == "reflected" else (company, station)
    sender._socket.sendall(frame[:-1] + bytes([frame[-1] ^ (fault == "changed")]))
    with pytest.raises(Unavailable, match="changed on its way"):
        reader.receive(7, 5)


def test_a_large_frame_is_refused_unread_and_silence_ends(connect):
    company, station = (end.result() for end in connect())
    company._socket.sendall((2**32 - 1).to_bytes(4))
    with pytest.raises(Unavailable, match="oversized"):
        station.receive(1000, 5)
    with pytest.raises(Unavailable, match="silent"):
        company.receive(1000, 0.01)


def test_endpoints(dead_port):
    assert [str(Endpoint.parse(text)) for text in ("[::1]:80", "localhost:0")] == ["[::1]:80", "localhost:0"]
    for text in ("localhost", ":80", "localhost:65536", "localhost:http"):
        with pytest.raises(InputError, match="not a host and port"):
            Endpoint.parse(text)
    with pytest.raises(Unavailable, match="nothing answers"):
        SecureConnection.call(Endpoint("127.0.0.1", dead_port), COMPANY, STATION.address, "task 1")
