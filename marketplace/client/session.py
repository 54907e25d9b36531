"""An account at a market, and what any party may do: close a task and claim from it."""

from typing import Any

from marketplace.client.market import Market
from marketplace.client.task_files import TaskFiles
from marketplace.ethereum.abi import Call
from marketplace.ethereum.wallet import Wallet
from marketplace.home import keystore
from marketplace.protocol import merkle
from marketplace.protocol.errors import Refused
from marketplace.protocol.task_state import PayoutLine, Task
from marketplace.protocol.terms import Phase
from trainer.base.errors import InputError


class Session:
    """One account's connection to a market: its wallet, its encryption key and the tasks' files."""

    def __init__(self, task_files: TaskFiles, account: keystore.Account) -> None:
        self.task_files, self.market = task_files, task_files.market
        self.account, self.address = account, account.address
        self.wallet = Wallet(self.market.chain, account)
        self.market.reader.accounts.add(self.address)
        self.key = bytes(account.box_key.public_key)
        self.sent, self.landed = 0, 0  # how many calls have landed, and the block of the last

    def send(self, call: Call) -> dict[str, Any]:
        """Send a call from this account, wait until it is mined, and return its receipt."""
        receipt = self.wallet.send(call)
        self.landed = int(receipt["blockNumber"], 16)
        self.sent += 1
        return receipt

    def catch_up(self) -> None:
        """Land what an earlier run left under way, and wait until the market shows all of this key's transactions."""
        last = self.wallet.flush()
        if self.market.chain.profile.devnet:  # a devnet may have lost that block for good; any other node only lags
            last = min(last, self.market.sync().number)
        self.market.wait_for(last)

    def register(self) -> bool:
        """Register this account's public key as an aggregator's. Returns False if the market had it already."""
        self.catch_up()
        if fresh := self.market.key_of(self.address) != self.key:
            self.send(self.market.contract("register", self.key))
        return fresh

    def close_and_confirm(self, task: Task) -> Task:
        """Settle or cancel a task, unless someone else does first, and return it once the closing is confirmed."""
        if task.closed_in is None:
            try:
                self.send(close_call(self.market, task))
            except Refused:
                if self.market.chain.call(self.market.contract("phaseOf", task.id)) != Phase.CLOSED:
                    raise
            self.market.wait_until(lambda: self.market.task(task.id).closed_in)
        return self.market.task(task.id)

    def claim(self, task: Task, to: str | None = None) -> int:
        """Take all that a closed task still owes this account, and return the amount."""
        lines = unclaimed_lines(task, self.address)
        for line in lines:
            self.send(claim_call(self.market, task, line, to or self.address))
        return sum(line.amount for line in lines)


def unclaimed_lines(task: Task, payee: str) -> list[PayoutLine]:
    """The payout lines of a task that `payee` can still claim."""
    return [line for line in task.unclaimed if line.payee == payee]


def close_call(market: Market, task: Task) -> Call:
    """The call that settles a task that has opened, or cancels one that has not."""
    sellers = [seat.seller for seat in task.seats]
    if not task.decisions:
        return market.contract("cancel", task.terms, sellers)
    last = task.decisions[-1].proposal
    return market.contract("settle", task.terms, sellers, last.best, last.points)


def claim_call(market: Market, task: Task, line: PayoutLine, to: str) -> Call:
    """The call that claims a payout line and sends its tokens to `to`."""
    check_recipient(market, task.terms.token, to)
    entry = (market.address, task.id, task.terms.token, line.place, line.amount)
    return market.channel("claim", entry, proof_of(task, line), to)


def check_recipient(market: Market, token: str | None, to: str) -> None:
    """Raise InputError if `to` is the market, the pay channel or the token, where tokens would be stuck."""
    if to in (market.address, market.channel.address, token):
        raise InputError(f"{to} is a contract that could never pass the tokens on; name another address")


def proof_of(task: Task, line: PayoutLine) -> list[bytes]:
    """The Merkle proof that a line is in its task's pool."""
    return merkle.proof([merkle.line_leaf(other.place, other.payee, other.amount) for other in task.lines], line.place)


def top_up_call(market: Market, task: Task, budget: int) -> Call:
    """The call that raises a task's budget to the new total `budget`, and deposits the difference."""
    return market.contract("topUp", task.terms, budget, deposit=(task.terms.token, max(budget - task.budget, 0)))
