"""Revert data becomes an error in words."""

import json
from importlib.resources import files

import eth_abi
import pytest
from eth_utils import keccak

from marketplace.ethereum import refusals
from marketplace.protocol.errors import Refused


def revert(signature, types, *values):
    return keccak(text=signature)[:4] + eth_abi.encode(types, values)


def test_each_refusal_in_words_is_an_error_of_the_contracts():
    artifacts = [json.loads(path.read_bytes()) for path in (files("marketplace") / "artifacts").iterdir()]
    errors = {e["name"]: e["inputs"] for artifact in artifacts for e in artifact["abi"] if e["type"] == "error"}
    for name in refusals.WORDS.keys() - {"Error"}:
        types = ",".join(field["type"] for field in errors[name])
        assert refusals.explain(keccak(text=f"{name}({types})")[:4] + bytes(32 * len(errors[name]))).name == name


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (revert("WrongPhase(uint8)", ["uint8"], 1), "while the task is enrolling"),
        (revert("WrongPhase(uint8)", ["uint8"], 200), "while the task is unknown"),
        (revert("Error(string)", ["string"], "paused\n" + "x" * 999), r"saying 'paused\\nx{191};"),
        (revert("Error(string)", ["bytes"], b"\xff"), "without a known reason"),
        (revert("Error(string)", ["uint256", "uint256"], 32, 2**255), "without a known reason"),
        (revert("WrongPhase(uint8)", []), "without a known reason"),
        (b"", "without a known reason"),
    ],
)
def test_whatever_a_token_reverts_with_is_a_refusal(data, words):
    with pytest.raises(Refused, match=words):
        raise refusals.explain(data)
