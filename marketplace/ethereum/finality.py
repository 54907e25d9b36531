"""Which block is the newest that counts as confirmed."""

import time

from marketplace.ethereum.chain import DEVELOPMENT_CHAINS, Block, Chain

# The default wait is both of these, as two blocks take 24 s on Ethereum, 4 s on Base and half a second on Arbitrum.
BLOCKS, SECONDS = 2, 4
DEFAULT = "default"
CLOSE_ENOUGH = 2  # seconds by which a block may be older than the wait asks, to end the search for it


def wait_of(chain: Chain) -> int | str:
    """The profile's `confirmations`. If unset, it is 0 on a development chain and DEFAULT on any other."""
    if (given := chain.profile.confirmations) is not None:
        return given
    return 0 if chain.id in DEVELOPMENT_CHAINS else DEFAULT


def last_confirmed(chain: Chain, head: Block, confirmed: Block | None = None) -> int:
    """The number of the newest confirmed block. An earlier `confirmed` one, if known, saves calls."""
    wait = wait_of(chain)
    if isinstance(wait, int):
        return max(head.number - wait, 0)
    if wait in ("safe", "finalized"):
        return chain.block(wait).number
    if wait == DEFAULT and confirmed and head.number - BLOCKS <= confirmed.number:
        return confirmed.number
    if wait == DEFAULT:
        return max(min(head.number - BLOCKS, _last_before(chain, head.timestamp - SECONDS, head, confirmed)), 0)
    now = max(head.timestamp, int(time.time()))  # some chains make no blocks while idle
    return _last_before(chain, now - int(wait.removesuffix("s")), head, confirmed)


def _last_before(chain: Chain, moment: int, high: Block, low: Block | None) -> int:
    """The last block that is no younger than `moment`, or one within CLOSE_ENOUGH of it."""
    if high.timestamp <= moment:
        return high.number
    if low and low.timestamp > moment:
        return low.number
    stride = 8
    while low is None:
        earlier = chain.block(max(high.number - stride, 0))
        if earlier.timestamp <= moment or not earlier.number:
            low = earlier
        else:
            high, stride = earlier, stride * 8
    tries = 0
    while high.number - low.number > 1 and low.timestamp <= moment - CLOSE_ENOUGH:
        # Interpolation hits at once where blocks come evenly. Bisection bounds the search where they do not.
        part = (moment - low.timestamp) / (high.timestamp - low.timestamp) if tries < 2 else 0.5
        middle = chain.block(low.number + max(int(part * (high.number - low.number)), 1))
        low, high = (middle, high) if middle.timestamp <= moment else (low, middle)
        tries += 1
    return low.number
