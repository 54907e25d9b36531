"""How many blocks of logs to ask a node for at once."""

WIDEST = 1_000_000
REFUSAL_LASTS = 64  # pages, after which a wider range is tried again


class LogRange:
    """Finds the widest range that a node serves, by bisecting between what it has served and what it has refused.

    A refusal is forgotten after a while, since it may have come from a busy moment or a stretch with many logs.
    """

    def __init__(self) -> None:
        self._served, self._refused, self._pages = 0, 0, 0  # a width of 0 is one that is not known
        self._growing = 0  # the next width to try, while it doubles after a forgotten refusal

    @property
    def width(self) -> int:
        """The number of blocks to ask for next."""
        if self._refused:
            return max((self._served + self._refused) // 2, 1)
        return self._growing or WIDEST

    def served(self, width: int) -> None:
        """Note that the node answered for this many blocks."""
        self._served, self._pages = max(self._served, width), self._pages + 1
        if self._growing or (self._refused and self._pages >= REFUSAL_LASTS):
            self._refused, self._growing = 0, min(2 * self._served, WIDEST)

    def refused(self, width: int) -> None:
        """Note that the node refused this many blocks, or took too long over them."""
        self._served = self._served if self._served < width else 0
        self._refused, self._pages, self._growing = width, 0, 0
