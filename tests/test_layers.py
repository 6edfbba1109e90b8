import keras
import numpy as np
import pytest
import tensorflow as tf

from sibcl_tf.networks.fourier_convolution import FourierConv2D
from sibcl_tf.networks.operator_block import OperatorBlock
from sibcl_tf.networks.variational import SoftMinima
from sibcl_tf.physics.dos import EMPTY_LATTICE_DOS
from sibcl_tf.problems.phc.layers import Retune


@pytest.mark.parametrize(("length", "size"), [(16, 5), (4, 5), (7, 3), (2, 9), (1, 5)])
def test_a_fourier_convolution_is_a_convolution(length, size, rng):
    x = tf.constant(rng.normal(size=(3, length, length, 4)), tf.float32)
    weights = [rng.normal(size=(size, size, 4, 6)) / size, rng.normal(size=6)]
    results = []
    for layer in (FourierConv2D(6, size), keras.layers.Conv2D(6, size, padding="same")):
        layer.build(x.shape)
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
            total = tf.reduce_mean(y**2)
        results.append([y, *tape.gradient(total, [x, *layer.weights])])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize(
    ("grid", "periodic"),
    [((7,), [True]), ((5, 1), [False, True]), ((1, 4), [False] * 2), ((3, 4, 2), [0, 1, 1])],
)
def test_an_operator_block_predicts_as_it_trains(grid, periodic, rng):
    x, block = rng.normal(size=(2, *grid, 3)).astype("f4"), OperatorBlock(2, periodic, "silu")
    block.build(x.shape)
    block.set_weights([rng.normal(size=weight.shape) / 3 for weight in block.weights])
    np.testing.assert_allclose(block(x), block(x, training=True), atol=1e-5)


@pytest.mark.parametrize("periodic", [(False,), (True, False), (False, True, True)])
@pytest.mark.parametrize("ignores_flips", [False, True])
def test_soft_minima_behave_like_a_ground_state_energy(periodic, ignores_flips, rng):
    layer = SoftMinima(16, 4, periodic, ignores_flips=ignores_flips)
    a, b = rng.normal(size=(2, 20, *(6, 5, 3)[: len(periodic)], 2)).astype(np.float32)
    np.testing.assert_allclose(layer(a + 3), layer(a) + 3, atol=1e-5)
    assert np.all(layer(np.maximum(a, b)) > layer(a))
    assert np.all(layer((a + b) / 2) > (layer(a) + layer(b)) / 2)
    for axis in range(1, a.ndim - 1):
        assert np.allclose(layer(np.flip(a, axis)), layer(a), atol=1e-5) == ignores_flips


def test_retuning_moves_a_peak_and_keeps_its_states(rng):
    peak = np.exp(-(((np.arange(400) - 200) / 8) ** 2))
    label = np.tile(peak - EMPTY_LATTICE_DOS, (5, 1)).astype(np.float32)
    shifts = rng.uniform(0.2, 1, (5, 16)).astype(np.float32)
    np.testing.assert_allclose(Retune()(label, 0 * shifts), label, atol=1e-5)
    moved = Retune()(label, shifts).numpy() + EMPTY_LATTICE_DOS
    np.testing.assert_allclose(moved.sum(axis=1), peak.sum(), rtol=2e-3)
    assert (moved.argmax(axis=1) < 195).all() and moved.min() > -1e-5
