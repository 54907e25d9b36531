import torch

from trainer.base.devices import full_precision


def tf32():
    return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32


def test_tf32_stays_off_until_the_last_of_two_overlapping_scorings_ends(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    first, second = (full_precision(torch.device("cuda")) for _ in range(2))
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert tf32() == (False, False)
    second.__exit__(None, None, None)
    assert tf32() == (True, True)


def test_scoring_on_a_cpu_leaves_tf32_alone():
    with full_precision(torch.device("cpu")):
        assert torch.backends.cudnn.allow_tf32
