"""RPC calls, against real nodes and against ones that misbehave."""

import time

import pytest
import requests

from marketplace.ethereum import chain as chain_module
from marketplace.ethereum.abi import Contract, erc20, interface
from marketplace.ethereum.chain import Chain, Pruned
from marketplace.ethereum.log_range import WIDEST, LogRange
from marketplace.ethereum.tokens import Token
from marketplace.home import keystore
from marketplace.home.profile import Profile
from marketplace.protocol.errors import Refused, Unavailable
from tests.promises.proxy import OVER_RATE_LIMIT, TOO_WIDE, Provider
from trainer.base.errors import InputError

SECRET = "0123456789abcdef"


@pytest.fixture(params=["anvil", "ganache"])
def devnet(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def hosted(anvil, http_server, monkeypatch):
    """Makes a Chain whose requests pass `answer(request)` first, which gives a status and a body, or None to go on."""
    monkeypatch.setattr(chain_module, "PAUSES", (0.01,) * 3)

    def connect(answer):
        def relay(method, path, request):
            return answer(request) or (200, requests.post(anvil.profile.rpc, json=request).content)

        return Chain(Profile(rpc=f"{http_server(relay)}/v3/{SECRET}?key={SECRET[::-1]}"))

    return connect


def failure(code, message):
    return 200, {"jsonrpc": "2.0", "id": 0, "error": {"code": code, "message": message}}


def test_calls_logs_and_refusals_read_alike_on_both_chains(devnet):
    chain, token = Chain(devnet.profile), devnet.profile.token
    buyer = keystore.address_of("buyer", devnet.folder)
    assert Token.at(chain, token) == (token, "FMT", 18)

    pages = chain.logs({"address": token}, 0, chain.block().number)
    logs = [([bytes.fromhex(t[2:]) for t in log["topics"]], bytes.fromhex(log["data"][2:])) for log in next(pages)[1]]
    minted = {"from": "0x" + "00" * 20, "to": buyer, "value": 10**24}
    assert minted in [interface("TestToken").event(*log) for log in logs]

    for ask in (chain.call, lambda call: chain.estimate(buyer, call)):
        with pytest.raises(Refused) as refusal:
            ask(erc20(token)("transferFrom", token, buyer, 1))
        assert refusal.value.name == "ERC20InsufficientAllowance"
    with pytest.raises(Refused, match="does not answer balanceOf"):
        chain.call(Contract("TestToken", buyer)("balanceOf", buyer))


@pytest.mark.parametrize("count", [0, 1, 6, 9])
def test_batches_keep_their_order(devnet, monkeypatch, count):
    monkeypatch.setattr(chain_module, "BATCH", 5)
    chain = Chain(devnet.profile)
    _, mints = next(chain.logs({"address": devnet.profile.token}, 0, chain.block().number))
    hashes = [log["transactionHash"] for log in mints[:count]]
    assert len(hashes) == count
    assert [receipt["transactionHash"] for receipt in chain.each("eth_getTransactionReceipt", hashes)] == hashes


def test_another_chain_is_noticed(anvil):
    with pytest.raises(InputError, match="serves chain 31337, not chain 1;"):
        _ = Chain(Profile(rpc=anvil.profile.rpc, chain_id=1)).id


def test_loopback_is_reached_past_a_proxy(anvil, dead_port, monkeypatch):
    for name, value in {"http_proxy": f"http://127.0.0.1:{dead_port}", "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(name, value)
    assert Chain(anvil.profile).id == 31337


@pytest.mark.parametrize("url", ["127.0.0.1:8545", "ws://127.0.0.1", "http://", "http://127.0.0.1:x", "http://[1"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InputError, match="not an http"):
        Chain(Profile(rpc=url))


def test_a_dead_node_gets_one_line_without_the_secret(dead_port):
    with pytest.raises(Unavailable) as error:
        Chain(Profile(rpc=f"http://me:{SECRET}@127.0.0.1:{dead_port}/{SECRET}")).block()
    assert f"http://127.0.0.1:{dead_port} does not answer; check --rpc" in str(error.value)
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ((401, b""), "HTTP 401"),
        ((200, b"<html>"), "does not speak JSON-RPC"),
        ((200, [1]), "does not speak JSON-RPC"),
        ((503, b""), "HTTP 503"),
        (failure(-32000, f"unknown key {SECRET} or {SECRET[::-1]}"), r"unknown key \.\.\. or \.\.\.$"),
    ],
)
def test_a_bad_answer_is_named_without_the_secret(hosted, answer, problem):
    with pytest.raises(Unavailable, match=problem) as error:
        hosted(lambda request: answer).block()
    assert SECRET not in str(error.value)


def test_a_busy_node_is_asked_again_unless_that_is_forbidden(hosted):
    answers = [None, (502, b""), failure(-32005, "too many requests"), (429, b"")]
    assert hosted(lambda request: answers.pop()).id == 31337
    answers = [None, (429, b"")]
    with pytest.raises(Unavailable, match="HTTP 429"):
        hosted(lambda request: answers.pop()).rpc("eth_chainId", retry=False)


@pytest.fixture
def provider(anvil, monkeypatch):
    monkeypatch.setattr(chain_module, "PAUSES", (0.01,) * 3)
    node = Provider(anvil.profile.rpc)
    yield node, Chain(Profile(rpc=node.url))
    node.close()


def widths(node):
    return [int(query["toBlock"], 16) - int(query["fromBlock"], 16) + 1 for query in node.log_queries]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("name", TOO_WIDE)
def test_logs_are_paged_to_what_the_node_allows(anvil, provider, name, backwards):
    (node, chain), match = provider, {"address": anvil.profile.token}
    [(_, expected)] = Chain(anvil.profile).logs(match, 0, 12)
    node.too_wide, node.log_range = name, 3
    pages = list(chain.logs(match, 0, 12, backwards=backwards))[:: -1 if backwards else 1]
    assert len(expected) > 5 and [log for _, logs in pages for log in logs] == expected
    assert (len(pages), pages[-1][0].number) == (5, 12) and node.faults["log range"] <= 3
    node.log_range = 0
    with pytest.raises(Unavailable):
        list(chain.logs(match, 0, 12))


def test_a_range_is_narrowed_when_the_node_takes_too_long(anvil, provider, monkeypatch):
    node, _ = provider
    monkeypatch.setattr(chain_module, "TIMEOUT", 0.5)
    answer, delays = node.answer, [0.7]
    node.answer = lambda *request: time.sleep(delays.pop() if delays else 0) or answer(*request)
    assert next(Chain(Profile(rpc=node.url)).logs({}, 0, 11))[0].number == 5


def test_a_rate_limit_narrows_no_range(provider):
    node, chain = provider
    serve, limited = node.serve, [OVER_RATE_LIMIT] * 4
    node.serve = lambda *call: limited.pop() if limited else serve(*call)
    assert len(list(chain.logs({}, 0, 12))) == 1 and widths(node) == [13]


def test_a_range_settles_at_the_nodes_limit_and_grows_back_once_that_is_lifted():
    def pages(count, limit):
        served = []
        for _ in range(count):
            (log_range.served if (width := log_range.width) <= limit else log_range.refused)(width)
            served += [width] * (width <= limit)
        return served

    log_range = LogRange()
    pages(30, 10)
    assert sum(pages(1000, 10)) > 0.9 * 10 * 1000
    assert pages(100, 10**9)[-1] == WIDEST


def test_pruned_blocks_are_an_error_unless_they_may_be_skipped(provider):
    node, chain = provider
    node.pruned_before = 7
    with pytest.raises(Pruned):
        list(chain.logs({}, 0, 12))
    [(_, logs)] = chain.logs({}, 0, 12, skip_pruned=True)
    assert chain.pruned_before == 7 and logs == next(chain.logs({}, 7, 12))[1] != []


def test_logs_past_the_nodes_head_are_not_taken_for_none(devnet):
    chain = Chain(devnet.profile)
    with pytest.raises(Unavailable, match="lags behind"):
        list(chain.logs({}, 0, chain.block().number + 1000))
