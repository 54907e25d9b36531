import json
import pickle
import random

import pytest
import safetensors.torch
import torch

from trainer.base import tensors
from trainer.base.errors import InputError

WEIGHTS = {"w": torch.arange(6.0).reshape(2, 3), "count": torch.tensor(7), "mask": torch.tensor([True, False])}
RAW = tensors.dumps(WEIGHTS, "note")


def test_round_trip_and_safetensors_reads_it():
    torch.testing.assert_close(tensors.loads(RAW, tensors.layout(WEIGHTS)), WEIGHTS)
    torch.testing.assert_close(safetensors.torch.load(RAW), WEIGHTS)
    assert tensors.metadata(RAW) == "note"


def test_bytes_are_canonical():
    other = {
        "mask": WEIGHTS["mask"].numpy(),
        "count": WEIGHTS["count"],
        "w": WEIGHTS["w"].T.contiguous().T.requires_grad_(),
    }
    assert tensors.dumps(other, "note") == RAW


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"w": torch.zeros(3, 2)}, "w is float32 of shape"),
        ({"w": torch.zeros(2, 3).double()}, "float64"),
        ({"x": torch.ones(1)}, "not expected"),
    ],
)
def test_other_tensors_are_refused(change, problem):
    with pytest.raises(InputError, match=problem):
        tensors.loads(tensors.dumps(WEIGHTS | change), tensors.layout(WEIGHTS))


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        pickle.dumps(WEIGHTS),
        RAW[:-1],
        RAW + b"\0",
        framed([]),
        framed({"__metadata__": {"fedmarket": "\ud800"}}),
        framed(b"[" * 10**5),
        framed({"__metadata__": {"fedmarket": 1}}),
        framed({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 4]}}, bytes(4)),
        framed({"w": {"dtype": "F32", "shape": [0, 2**63], "data_offsets": [0, 0]}}),
        framed({"w": {"dtype": "F32", "shape": [1] * 99, "data_offsets": [0, 4]}}, bytes(4)),
        framed({"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}, bytes(2)),
        framed({"w": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]}}, b"\2"),
    ],
    ids=range(13),
)
def test_damage_is_refused(raw):
    with pytest.raises(InputError):
        tensors.metadata(raw).encode()
        tensors.loads(raw)


def test_a_changed_byte_is_refused_or_keeps_the_layout():
    rng, refusals = random.Random(0), 0
    for _ in range(500):
        raw = bytearray(RAW)
        raw[rng.randrange(len(raw))] = rng.choice(b'0129[]{}",\0\xff')
        try:
            assert tensors.layout(tensors.loads(bytes(raw), tensors.layout(WEIGHTS))) == tensors.layout(WEIGHTS)
        except InputError:
            refusals += 1
    assert refusals > 300
