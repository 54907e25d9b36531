"""Models written as a user would, from `task init` to the user's own class."""

import numpy as np
import onnxruntime
import pytest
import tomlkit
import torch
from safetensors.torch import load_file

from tests import user_models
from tests.trading import Trade
from trainer.data.arrays import read_arrays
from trainer.data.source import Source
from trainer.task.bundle import ValidationBundle


@pytest.fixture(scope="module")
def trade(anvil, mnist, tmp_path_factory):
    digits = read_arrays(Source(path=mnist / "t10k-images-idx3-ubyte"))
    with Trade(anvil, tmp_path_factory.mktemp("own")) as opened:
        for name, rows in zip(
            ["validation", *opened.sellers], np.split(np.arange(4000), [400, 1600, 2800]), strict=True
        ):
            np.savez(opened.folder / f"{name}.npz", x=digits.x[rows], y=digits.y[rows])
        opened.start_all()
        yield opened


# Each run has fresh keys, and so other batches. With these epochs, sellers beat the buyer's own training in any run.
@pytest.mark.parametrize(
    ("build", "own", "epochs"), [("residual_cnn", user_models.ResidualCNN, 3), ("lstm", user_models.RowLSTM, 6)]
)
def test_a_users_model_is_trained_and_loads_into_its_own_class(trade, build, own, epochs):
    model = f"{user_models.__file__}:{build}"
    trade.run("task", "init", "--data", "validation.npz", "--model", model, "--sellers", 3, "--rounds", 3, "--force")
    document = tomlkit.parse((trade.folder / "task.toml").read_text())
    document["training"]["epochs"], document["market"]["target"] = epochs, 0.99  # the baseline moves with the epochs
    (trade.folder / "task.toml").write_text(tomlkit.dumps(document))
    task = trade.finish(trade.publish("task.toml"))
    fetched = trade.run("task", "fetch", task.id, "--onnx", "model.onnx", "--force", "--account", "buyer", "--json")

    mine = own().eval()
    mine.load_state_dict(load_file(trade.folder / "model.safetensors"))
    with np.load(trade.folder / "validation.npz") as rows, torch.no_grad():
        x, y = (rows["x"] / np.float32(255))[:, None], rows["y"]
        outputs = mine(torch.from_numpy(x)).numpy()
    assert task.earned and fetched["score"] > 0.7
    pricing = ValidationBundle.from_file(trade.folder / "task.toml").pricing
    assert (outputs.argmax(1) == y)[pricing].mean() == pytest.approx(fetched["score"], abs=0.003)
    session = onnxruntime.InferenceSession(trade.folder / "model.onnx")
    shape = session.get_inputs()[0].shape[1:]
    np.testing.assert_allclose(session.run(None, {"input": x.reshape(-1, *shape)})[0], outputs, atol=1e-4)
