"""What to offer for a transaction's gas. All prices are in wei for a unit of gas. Nothing here does any I/O."""

from typing import NamedTuple

GWEI = 10**9
MOST_TIPS = 3  # waiting raises a tip to at most this many times the going one


class FeeOffer(NamedTuple):
    """The two fees of an EIP-1559 transaction."""

    max_fee: int
    tip: int

    def outbid(self) -> "FeeOffer":
        """The least offer that replaces this one in a node's pool. Nodes ask for a tenth more; this is an eighth."""
        return FeeOffer(self.max_fee * 9 // 8 + 1, self.tip * 9 // 8 + 1)


class Prices(NamedTuple):
    """The going price of gas, and the most that one transaction may offer."""

    base_fee: int
    tip: int
    limit: int  # the lower of the user's cap and what the balance pays for

    def first_offer(self, least: FeeOffer | None = None) -> FeeOffer:
        """The going price, or `least` if that is more, with room for the base fee to double. Never over the limit."""
        least = least or FeeOffer(0, 0)
        tip = min(max(self.tip, least.tip), self.limit)
        offer = FeeOffer(max(2 * self.base_fee + tip, least.max_fee), tip)
        # An offer just under the limit could never be replaced, so it takes all the room at once.
        return FeeOffer(self.limit, tip) if offer.outbid().max_fee > self.limit else offer

    def too_high(self, offer: FeeOffer) -> bool:
        """Whether an earlier offer is over the limit, or tips more than waiting could justify today."""
        return offer.max_fee > self.limit or offer.tip > max(MOST_TIPS * self.tip, self.base_fee // 100)

    def too_low(self, offer: FeeOffer) -> bool:
        """Whether the going price has risen past an offer."""
        return offer.max_fee < self.base_fee + self.tip

    def raised(self, offer: FeeOffer) -> FeeOffer:
        """The offer that replaces one that has waited, or the same one if it may not go higher."""
        least = offer.outbid()
        if max(least.max_fee, self.base_fee) > self.limit:
            return offer
        higher = self.first_offer(least)
        return offer if self.too_high(higher) and not self.too_low(offer) else higher
