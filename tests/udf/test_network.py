import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from emotionet_schemas.errors import UserError
from emotionet_udf.faces.face import Crop
from emotionet_udf.features.network import INPUT_STEP, Network, view
from emotionet_udf.features.resnet18 import BLOCKS
from emotionet_udf.recognition.model import SHIPPED, Model, load_network, save_network
from support.launch import FROZEN

GREY = Crop.from_bytes((FROZEN / "collins.crop").read_bytes()).grey()


@pytest.fixture(scope="module")
def network():
    return Model.load().network


def in_floats(arrays, grey):
    """ResNet's own arithmetic, with nothing rounded between its layers."""

    def windows(x, size, stride):
        padded = np.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)])
        return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]

    def convolve(x, layer, stride=1):
        weights = arrays[f"{layer}/weights"] * arrays[f"{layer}/scales"][:, None, None, None]
        return (
            np.tensordot(windows(x, weights.shape[1], stride), weights, ([3, 4, 2], [1, 2, 3]))
            + arrays[f"{layer}/bias"]
        )

    x = windows(convolve(view(grey)[..., None] * INPUT_STEP, "stem", 2).clip(0), 3, 2).max(axis=(3, 4))
    for block, halves in BLOCKS.items():
        inner = convolve(x, f"{block}.conv1", 1 + halves).clip(0)
        x = (convolve(inner, f"{block}.conv2") + (convolve(x, f"{block}.downsample", 2) if halves else x)).clip(0)
    return convolve(x, "neck").clip(0).ravel() @ arrays["head/weights"] + arrays["head/bias"]


def test_the_runtime_computes_what_the_weights_mean(network):
    opinion, expected = network([GREY]), in_floats(network.arrays, GREY)
    assert np.ptp(expected) > 10
    assert np.concatenate([opinion.log_odds[0], opinion.grades[0]]) == pytest.approx(expected, abs=0.5)


def test_exposure_matters_little(network):
    bright, dim = network([GREY, GREY // 3]).log_odds
    assert ((bright > 0) == (dim > 0)).all()


def test_a_network_is_read_from_its_own_file_or_a_models(network, tmp_path):
    save_network(network, tmp_path / "network")
    for path in (tmp_path / "network", SHIPPED):
        assert (load_network(path)([GREY]).log_odds == network([GREY]).log_odds).all()
    with pytest.raises(UserError, match="holds no network"):
        load_network(FROZEN / "model.npz")


@pytest.mark.parametrize(
    "changes",
    [
        {"stem/weights": np.zeros((64, 7, 7, 3), np.int8)},
        {"layer2.0.conv1/weights": np.zeros((128, 3, 3, 64), np.float32)},
        {"layer1.0.conv2/scales": np.full(64, np.nan)},
        {"layer1.0.conv2/scales": np.full(64, 1e30)},
        {"layer3.1/range": np.zeros(2)},
        {"head/weights": np.zeros((5, 66))},
        {"labels": np.array(["au12"])},
        {"second/stem/weights": np.zeros((64, 9, 9, 1), np.int8)},
        {"second/head/weights": np.zeros(5)},
        {"second/head/bias": np.nan},
    ],
)
def test_weights_that_do_not_fit_are_refused(network, changes, tmp_path):
    save_network(Network(network.arrays | changes), tmp_path / "network")
    with pytest.raises(UserError, match="damaged"):
        load_network(tmp_path / "network")
