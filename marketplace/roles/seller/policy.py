"""A seller's policy file: its data, and the tasks that it will work on."""

from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from marketplace.protocol.offer import Duration
from trainer.base.schema import Schema, read_toml
from trainer.data.source import Source
from trainer.training.privacy import Privacy
from trainer.training.settings import LEAST_ROWS


class DataSet(Source):
    """A file that a seller trains on, with how to read it and the differential privacy to apply."""

    name: str | None = Field(None, max_length=100)  # for logs and the privacy ledger; by default, the file's name
    privacy: Privacy | None = None

    @property
    def label(self) -> str:
        """The name that logs and the privacy ledger use."""
        return self.name or self.path.name

    @property
    def settings(self) -> dict[str, Any]:
        """How it is read and protected, apart from where it lies and what it is called."""
        return self.model_dump(exclude={"path", "labels", "name"})

    def absolute(self) -> Self:
        """A copy whose paths lead to the same files from any working folder."""
        return self.model_copy(update={"path": self.path.resolve(), "labels": self.labels and self.labels.resolve()})


class Policy(Schema):
    """A seller's data, and its conditions for joining a task. Amounts are in whole tokens."""

    version: Literal[1] = 1
    buyers: tuple[str, ...] = ()
    aggregators: tuple[str, ...] = ()
    tokens: tuple[str, ...] = ()  # empty means any token that a trusted buyer picks
    least_pay: Decimal = Field(Decimal(0), ge=0)  # the guaranteed part of the budget, divided by the seats
    least_sellers: int = Field(3, ge=1)  # in a round; with fewer, the average reveals a single update
    least_rows: int = Field(LEAST_ROWS, ge=1)  # behind an update without privacy; fewer can be read from it
    max_stake: Decimal = Field(Decimal(0), ge=0)
    max_fee_gwei: float | None = Field(None, gt=0)
    max_parameters: int = Field(50_000_000, ge=1)
    max_round_time: Duration | None = None
    pay_to: str | None = None
    upload_to: str | None = Field(None, repr=False)  # the API of an IPFS node that others can reach
    pinning_service: str | None = None  # as `ipfs pin remote service add` named it
    data: tuple[DataSet, ...] = ()

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        private = Counter(data.label for data in self.data if data.privacy)
        if twice := [label for label, count in private.items() if count > 1]:
            raise ValueError(f"two private data sets are called {twice[0]}; give each a name")
        return self

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read a policy file. Paths in it are relative to its folder."""
        policy = cls.parse(read_toml(path), str(path))

        def placed(data: DataSet) -> DataSet:
            paths = {name: getattr(data, name) for name in ("path", "labels")}
            return data.model_copy(update={name: path.parent / p.expanduser() for name, p in paths.items() if p})

        return policy.model_copy(update={"data": tuple(map(placed, policy.data))})
