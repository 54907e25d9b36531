"""Failures that a daemon tells apart."""

from trainer.base.errors import InputError


class Unavailable(InputError):
    """A node or a file cannot be reached now. Trying again may work."""


class Refused(InputError):
    """A contract turned a call down. `name` is its custom error."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class MissingHistory(Unavailable):
    """Neither the node's logs nor this home's records add up to a task's state in the contract."""
