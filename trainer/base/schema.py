"""The base of every setting and message that comes from a file or from another party."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from trainer.base.errors import InputError, printable

MAX_PROBLEM = 400


class Schema(BaseModel):
    """An immutable record that refuses unknown fields and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, raw: Any, source: str) -> Self:
        """Read JSON bytes or plain Python values. `source` says where they came from, for the error."""
        try:
            return cls.model_validate_json(raw) if isinstance(raw, bytes) else cls.model_validate(raw)
        except ValidationError as error:
            problem = _first_problem(error, list(cls.model_fields))[:MAX_PROBLEM]  # it may quote another party
            raise InputError(f"{source}: {printable(problem)}") from None

    def encode(self) -> bytes:
        """The model as compact JSON, which `parse` reads back."""
        return self.model_dump_json().encode()


def _first_problem(error: ValidationError, fields: list[str]) -> str:
    # A misspelt name shows as one unknown and one missing field, and the unknown one is the cause.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    place = ".".join(str(part)[:60] for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(place, fields, n=1)
        return f"{place} is not a setting; " + (f"did you mean {close[0]}?" if close else "correct or remove it")
    if problem["type"] == "missing":
        return f"{place} is missing; add it"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file's tables. Raises InputError if it cannot be read or parsed."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}; correct it or save it again as UTF-8") from None
