"""A market of its own on Anvil, where a script plays sellers and members. Votes and files are real; nothing trains."""

from types import SimpleNamespace

from marketplace.client.session import claim_call, close_call
from marketplace.devnet import genesis
from marketplace.ethereum.abi import checksummed, erc20
from marketplace.protocol.messages import Report, VoterFiles, proposal_of
from tests.trading import Trade
from trainer.pay.rule import ALL_POINTS
from trainer.pay.statement import Statement
from trainer.round.verdict import Step, Term, Verdict
from trainer.task.refusal import Refusal

WORD = b"\x01" * 32
SYMBOL_SLOT = 4  # in OpenZeppelin's ERC20


def strangers(count):
    return [checksummed(f"0x{0xA11CE << 140 | number + 1:040x}") for number in range(count)]


def verdict(score, seats=0, *, refusals=None):
    """Seat n gets n + 1 parts, each valued to a tenth. A refusal is a code, or free text as version 1 reports held."""
    refusals, parts = refusals or {}, seats * (seats + 1) // 2
    notes = {seat: why for seat, why in refusals.items() if not isinstance(why, Refusal)}
    codes = refusals | dict.fromkeys(notes, Refusal.UNREADABLE)

    def statement(seat):
        told = {"notes": [notes[seat]]} if seat in notes else {"refusals": {codes[seat]: 1}} if seat in codes else {}
        return Statement(value=seat + 1, stderr=(seat + 1) / 10, share=(seat + 1) / parts, **told)

    return Verdict(
        score=score,
        best_score=score,
        step=Step(updates={seat: Term(size=1 / seats, length=1) for seat in range(seats) if seat not in refusals}),
        refusals=codes,
        notes=notes,
        points={seat: ALL_POINTS // parts * (seat + 1) for seat in range(seats)},
        statements={seat: statement(seat) for seat in range(seats)},
    )


class Script(Trade):
    def __init__(self, devnet, folder):
        profile = genesis.provision(devnet.chain, devnet.profile, folder / "nobody", known=[])
        super().__init__(SimpleNamespace(chain=devnet.chain, profile=profile), folder)
        self._ready, self._salt = set(), 0

    def name_token(self, symbol):
        """Set the token's symbol. Call this before anything has read and cached it."""
        raw = symbol.encode()
        word = raw.ljust(31, b"\0") + bytes([2 * len(raw)])
        self.chain.rpc("anvil_setStorageAt", self.devnet.profile.token, hex(SYMBOL_SLOT), "0x" + word.hex())

    def impersonate(self, address):
        if address not in self._ready:
            self.chain.rpc("anvil_impersonateAccount", address)
            self.chain.rpc("anvil_setBalance", address, hex(10**21))
            self._ready.add(address)

    def send(self, sender, call):
        self.impersonate(sender)
        if call.deposit and call.deposit[1]:
            token = erc20(call.deposit[0])
            self.send(sender, token("mint", sender, call.deposit[1]))
            self.send(sender, token("approve", call.to, call.deposit[1]))
        fields = {"from": sender, "to": call.to, "data": "0x" + call.data.hex(), "gas": hex(2**24)}
        assert int(self.chain.rpc("eth_sendTransactionSync", fields)["status"], 16), call.name

    def offer(self, like, **changes):
        """Another task with the terms and the files of an earlier one."""
        self._salt += 1
        terms = like.terms._replace(salt=self._salt, **changes)
        self.send(terms.buyer, self.market.contract("publish", terms, deposit=(terms.token, terms.escrow)))
        return self.chain.call(self.market.contract("taskOf", terms))

    def open(self, number, sellers, baseline=0.5, payees=None):
        terms, contract = self.task(number).terms, self.market.contract
        for member in terms.committee:
            self.send(member, contract("accept", terms, deposit=(terms.token, terms.bond)))
        for seller, payee in zip(sellers, payees or sellers, strict=True):
            self.send(seller, contract("join", terms, WORD, payee, [], deposit=(terms.token, terms.stake)))
        self.decide(number, verdict(baseline))

    def post(self, number, seats=None):
        task = self.task(number)
        for seat in task.drawn(task.round.number) if seats is None else seats:
            self.send(task.seats[seat].seller, self.market.contract("post", number, task.round.number, WORD, WORD))

    def propose(self, number, outcome, place):
        """Propose as the member at this place of the committee. Returns the arguments for an endorsement."""
        task, report = self.task(number), Report(verdict=outcome, model=WORD)
        text = report.encode().decode()
        file = self.task_files.put(task.terms, VoterFiles(report=text, model=WORD).encode())
        metric = self.task_files.manifest(task).spec.metric
        proposal = proposal_of(text, report, metric, len(task.seats) if task.round.number else 0)
        vote = (number, (task.progress.history, *proposal), file)
        self.send(task.terms.committee[place], self.market.contract("propose", *vote))
        return vote

    def decide(self, number, outcome):
        vote, (first, second, *_) = self.propose(number, outcome, 0), self.task(number).terms.committee
        self.send(second, self.market.contract("endorse", *vote, first))

    def play(self, number, *scores):
        for score in scores:
            self.post(number)
            self.decide(number, verdict(score, len(self.task(number).seats)))

    def close(self, number):
        task = self.task(number)
        self.send(task.terms.buyer, close_call(self.market, task))
        return self.task(number)

    def claim(self, task, line):
        self.send(line.payee, claim_call(self.market, task, line, line.payee))
