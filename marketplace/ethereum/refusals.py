"""The contracts' custom errors in words."""

from marketplace.ethereum.abi import decode_error
from marketplace.protocol.errors import Refused
from marketplace.protocol.terms import Phase

WORDS = {
    "Error": "the token refused, saying {0!r:.200}; check the account's balance and the token's rules",
    "WrongPhase": "that cannot be done while the task is {0}; see `fedmarket task show`",
    "NotBuyer": "only the buyer, {0}, may do that now; pass its --account",
    "AlreadyPublished": "this is already task {0}; pass another --copy to publish it once more",
    "BudgetNotRaised": "the budget is already that large; name a higher total",
    "DepositArrivedShort": "the token delivered {1} base units of {0}; use a token that charges no fee on transfers",
    "WrongSellers": "a seller joined meanwhile; run the command again",
    "NotTheLastDecision": "a decision came meanwhile; run the command again",
    "NothingToClaim": "that was claimed already; see `fedmarket earnings`",
    "InvalidRecipient": "tokens sent to {0} would be lost; name another address",
    "NoSeatLeft": "every seat is taken",
    "NotAllowed": "this account is not on the task's allow-list; ask the buyer",
    "ConflictOfInterest": "the buyer and the committee cannot sell into their own task; use another account",
}


def explain(revert: bytes) -> Refused:
    """Turn revert data into an error that says what went wrong and what to do about it."""
    name, arguments = decode_error(revert)
    if name == "WrongPhase":  # a token can raise it too, with any number
        arguments = (next((phase.name.lower() for phase in Phase if phase == arguments[0]), "unknown"),)
    if name in WORDS:
        return Refused(WORDS[name].format(*arguments), name)
    if name:
        return Refused(f"the contract refused with {name}({', '.join(map(str, arguments))})", name)
    return Refused("the contract refused without a known reason; check the addresses of the market and the token")
