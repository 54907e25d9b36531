"""From a task file to a task on the chain."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ConfigDict

from marketplace.client.market import Market
from marketplace.client.session import Session
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.tokens import Token
from marketplace.home import keystore
from marketplace.protocol import envelope, merkle
from marketplace.protocol.errors import MissingHistory, Refused
from marketplace.protocol.goal_check import check_goal
from marketplace.protocol.messages import Manifest, Title
from marketplace.protocol.offer import Offer
from marketplace.protocol.terms import BASIS_POINTS, NO_ALLOW_LIST, Terms, to_chain_score
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.base.schema import Schema, read_toml
from trainer.round.state import State
from trainer.round.transitions import start
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile


class MarketTables(Schema):
    """The market's part of a task file. `TaskFile` reads the rest."""

    model_config = ConfigDict(extra="ignore")
    title: Title = ""
    market: Offer


@dataclass(frozen=True)
class Publication:
    """A task file, read and checked, with the baseline that its rows give."""

    path: Path
    title: str
    offer: Offer
    bundle: ValidationBundle
    state: State
    notes: tuple[str, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file and all that it names."""
        tables, written = MarketTables.parse(read_toml(path), str(path)), TaskFile.read(path)
        bundle = ValidationBundle.from_task(written, path.parent)
        if bundle.spec.pay_rule.trusts_sellers and not tables.market.allow:
            raise InputError(
                f"the rule {bundle.spec.rule.name} pays by figures that sellers report themselves, so it needs an "
                "allow-list; name them under allow"
            )
        return cls(path, tables.title or path.stem, tables.market, bundle, start(bundle), written.notes)


def terms_of(offer: Offer, state: State, buyer: str, token: Token, committee: tuple[str, ...]) -> Terms:
    """An offer as the contract takes it: unchecked, and with no manifest, allow-list or salt yet."""
    seats = min(offer.max_sellers, len(offer.allow) or offer.max_sellers)  # or enrolment could never end early
    amounts = {name: token.units(getattr(offer, name), name) for name in ("budget", "fee", "stake", "bond")}
    times = {name: getattr(offer, name) for name in ("enrol_time", "round_time", "decide_time", "keep_time")}
    baseline, target = (to_chain_score(state.scorer.metric.signed(each)) for each in (state.baseline, offer.target))
    least_gain = to_chain_score(offer.least_gain)
    if baseline < target <= baseline + least_gain and not offer.stop_at_target:
        # Otherwise the first model that is paid for would end the task. Members' baseline may be a little higher.
        target = baseline + least_gain + to_chain_score(state.scorer.tolerance(state.baseline)) + 1
    return Terms(
        buyer=buyer,
        token=token.address,
        target=target,
        least_gain=least_gain,
        guaranteed=round(offer.guaranteed * BASIS_POINTS),
        rounds=offer.rounds,
        min_sellers=offer.min_sellers,
        max_sellers=seats,
        per_round=min(offer.per_round or seats, seats),
        quorum=offer.quorum or len(committee) // 2 + 1,
        manifest=bytes(32),
        allow_list=NO_ALLOW_LIST,
        salt=0,
        committee=committee,
        **amounts,
        **times,
    )


def publish(session: Session, file: Publication, *, copy: int = 1) -> tuple[int, bool]:
    """The task's number, and whether it is new. The same copy of the same file, rows and model is one task."""
    market, task_files, offer = session.market, session.task_files, file.offer
    committee = _addresses(market, offer.committee, "committee")
    allowed = _addresses(market, offer.allow, "allow")

    session.catch_up()
    earlier, (salt, version_1_salt) = _published(session), _salts(file, copy)
    if number := earlier.get(salt) or earlier.get(version_1_salt):
        return number, False

    terms = terms_of(offer, file.state, session.address, token_of(market, offer), committee)
    check_goal(terms, file.state)
    readers = [_key_of(market, member) for member in committee]
    terms = terms._replace(salt=salt)
    label, bundle = task_files.labels.bundle(session.address, salt), file.bundle.dumps()
    manifest = Manifest(
        title=file.title,
        spec=file.bundle.spec,
        job=task_files.put_sealed(terms, label, bundle, readers),
        job_digest=envelope.digest(label, bundle),
        buyer_key=session.key,
        allowed=allowed,
        stop_at_target=offer.stop_at_target,
    )
    root = merkle.root([merkle.seller_leaf(seller) for seller in allowed]) if allowed else NO_ALLOW_LIST
    terms = terms._replace(manifest=task_files.put(terms, manifest.encode()), allow_list=root)
    session.send(market.contract("publish", terms, deposit=(terms.token, terms.escrow)))
    session.catch_up()
    number = int(market.chain.call(market.contract("taskOf", terms), market.reader.tip().number))
    with suppress(MissingHistory):  # the task exists all the same
        market.task(number)  # which records it, so that its terms outlast the node's logs
    return number, True


def token_of(market: Market, offer: Offer) -> Token:
    """The token that the offer names, or else the profile's."""
    address = keystore.address_of(offer.token or market.chain.profile.require("token"), market.chain.folder)
    try:
        market.chain.call(erc20(address)("totalSupply"))
    except Refused:
        raise InputError(f"{address} is no ERC-20 token on chain {market.chain.id}; correct the token") from None
    return Token.at(market.chain, address)


def _addresses(market: Market, names: tuple[str, ...], setting: str) -> tuple[str, ...]:
    addresses = [keystore.address_of(name, market.chain.folder) for name in names]
    if len(set(addresses)) < len(addresses):
        raise InputError(f"{setting} names an account twice; remove one")
    return tuple(sorted(addresses, key=str.lower))


def _key_of(market: Market, member: str) -> bytes:
    if (key := market.key_of(member)) is None:
        name = keystore.names(market.chain.folder).get(member, member)
        raise InputError(f"{name} is no registered aggregator; it must run `fedmarket aggregator register` first")
    return key


def _published(session: Session) -> dict[int, int]:
    """This buyer's tasks, by salt."""
    session.market.survey()  # the node may have left one out
    events = session.market.index.events_by(session.address, "Published")
    return {Terms(*event.args["terms"]).salt: event.args["task"] for event in events}


def _salts(file: Publication, copy: int) -> tuple[int, int]:
    """The salt of the file with its rows and model, and that of its text alone, under which version 1 published it."""
    text = hashlib.sha256(b"%d\n" % copy + file.path.read_bytes())
    whole = text.copy()
    whole.update(tensors.dumps(file.bundle.validation.tensors()))
    whole.update(file.bundle.checkpoint.dumps())
    return int.from_bytes(whole.digest()[:8]), int.from_bytes(text.digest()[:8])
