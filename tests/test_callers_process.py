import inspect
import io
import random
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config

import sibcl_tf
from sibcl_tf import startup
from sibcl_tf.keras_settings import isolate_keras_settings
from sibcl_tf.pinn import solve_dirichlet
from sibcl_tf.progress import progress_bar


def get_keras_settings():
    policy = keras.config.dtype_policy().name
    return keras.config.image_data_format(), keras.config.floatx(), policy


def draw_random_values():
    tensors = tf.random.uniform(()), keras.random.uniform(())
    return [random.random(), np.random.random(), *map(float, tensors)]


@pytest.fixture
def non_default_settings():
    with isolate_keras_settings():
        keras.config.set_image_data_format("channels_first")
        keras.config.set_floatx("float64")
        keras.config.set_dtype_policy("mixed_float16")
        yield get_keras_settings()


@pytest.mark.parametrize("reseeds", [False, True])
def test_the_callers_settings_and_random_states_are_restored_after_an_error(
    reseeds, non_default_settings
):
    keras.utils.set_random_seed(5)
    expected = draw_random_values(), draw_random_values()
    keras.utils.set_random_seed(5)
    first = draw_random_values()
    with pytest.raises(KeyboardInterrupt), isolate_keras_settings():
        assert get_keras_settings() == ("channels_last", "float32", "float32")
        if reseeds:
            keras.utils.set_random_seed(0)
        draw_random_values()
        raise KeyboardInterrupt
    assert (first, draw_random_values()) == expected
    assert get_keras_settings() == non_default_settings


def test_a_pinn_neither_uses_nor_changes_the_callers_settings(non_default_settings):
    def solve():
        u = solve_dirichlet(lambda x, u: u, lambda x: x[:, 0], 1, widths=(4,), points=8, steps=50)
        return float(u(np.array([[0.5]]))[0])

    with isolate_keras_settings():
        expected = solve()
    state = random.getstate()
    assert solve() == expected
    assert (get_keras_settings(), random.getstate()) == (non_default_settings, state)


def test_tf32_and_determinism_change_only_with_a_gpu_and_are_restored(monkeypatch):
    def get_gpu_settings():
        return config.tensor_float_32_execution_enabled(), config.is_op_determinism_enabled()

    for gpus, expected in ([], (True, False)), (["fake GPU"], (False, True)):
        monkeypatch.setattr(config, "get_visible_devices", lambda _, gpus=gpus: gpus)
        with isolate_keras_settings():
            assert get_gpu_settings() == expected
        assert get_gpu_settings() == (True, False)


def test_the_device_name_reports_an_unusable_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(startup, "DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for function_name in ("get_visible_devices", "list_physical_devices"):
        monkeypatch.setattr(tf.config, function_name, lambda _: [])
    assert startup.get_device_name() == "CPU"
    (tmp_path / "nvidia0").touch()
    assert "cannot use this machine's NVIDIA GPU" in startup.get_device_name()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert startup.get_device_name() == "CPU"
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["A100"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda n: {"device_name": n})
    assert startup.get_device_name() == "A100"


@pytest.mark.parametrize(("terminal", "redraw_count"), [(True, 152), (False, 4)])
def test_a_progress_bar_in_a_log_is_redrawn_once_a_minute(terminal, redraw_count, monkeypatch):
    stream, clock = io.StringIO(), [0]
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    for _ in progress_bar(range(150), "Title", 150, "second"):
        clock[0] += 1
    assert stream.getvalue().count("Title") == redraw_count


@pytest.mark.parametrize("name", sibcl_tf.__all__)
def test_every_public_name_has_an_inspectable_signature(name):
    assert inspect.signature(getattr(sibcl_tf, name)).parameters
