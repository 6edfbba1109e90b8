"""The public datasets and phases, and a user's encoder in a run."""

import pickle
import re
import zipfile
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers
from short_run import skip_reports

import sibcl_tf
from sibcl_tf.api import _make_request
from sibcl_tf.data.batches import Shard, make_contrastive_batches, make_supervised_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import InputError
from sibcl_tf.experiment import Experiment
from sibcl_tf.networks.layers import clone_with_weights
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import Invariance
from sibcl_tf.runs.job import resolve_run
from sibcl_tf.runs.storage import Snapshots, load_snapshots
from sibcl_tf.symmetry.group import build_group
from sibcl_tf.training.fit import NetworkTraining
from sibcl_tf.training.loop import Stage, TrainingLog, run_epochs
from sibcl_tf.training.phases import Contrastive, Supervised
from sibcl_tf.training.replicas import get_strategy

X = np.random.default_rng(0).normal(size=(24, 4, 4, 1)).astype(np.float32)
Y = X.mean(axis=(1, 2))
GROUP = build_group((Invariance("flip"),), (ArrayType.joining((4, 4), ["scalar"], 2),))
CONFIG = Experiment.with_defaults(PROBLEMS["tise2d"], {"rate_decay": "plateau"}).config


@keras.saving.register_keras_serializable("tests")
class Square(keras.Layer):
    def call(self, x):
        return x * x


class Unregistered(Square):
    pass


def build_encoder(*extra_layers, seed=0, shape=(4, 4, 1)):
    keras.utils.set_random_seed(seed)
    dense = layers.Dense(6, "tanh", kernel_regularizer="l2")
    return keras.Sequential([keras.Input(shape), layers.Flatten(), dense, *extra_layers])


def resolve_job(encoder, **settings):
    return resolve_run(_make_request(None, x=X, y=Y, encoder=encoder, **settings))


def assert_same_weights(model, expected, tolerance=0):
    for actual, weights in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_allclose(actual, weights, atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def manual(tmp_path_factory, data_dir):
    """The variables of the programs in docs/keras.md, run in `directory`."""
    page = (Path(__file__).parents[1] / "docs" / "keras.md").read_text(encoding="utf-8")
    phases, run = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(phases.splitlines()) < 40
    names = {"directory": tmp_path_factory.mktemp("keras")}
    with pytest.MonkeyPatch.context() as patch, skip_reports():
        patch.chdir(names["directory"])
        patch.setenv("TFDS_DATA_DIR", str(data_dir))
        patch.setattr("tfds_builders.simulated.map_in_parallel", map)  # workers start slowly
        exec(phases, names)
        names["encoder_weights"] = names["encoder"].get_weights()
        exec(run, names)
    return names


def test_the_manual_trains_the_phases_with_fit(manual):
    errors = np.abs(manual["energies"][:, 0] / manual["y"][80:] - 1)
    assert errors.mean() < 0.2  # the labels' mean has 0.9
    assert manual["history"].history["val_mape"][-1] == pytest.approx(100 * errors.mean(), 1e-4)
    assert [metric.name for metric in manual["contrastive"].metrics] == ["loss", "embedding_spread"]
    (log,) = manual["directory"].glob("logs/train/events*")
    assert b"epoch_embedding_spread" in log.read_bytes()


def test_a_users_encoder_gives_a_whole_model(manual, tmp_path):
    model, x, y, prediction = (
        manual["model"],
        manual["x"][80:],
        manual["y"][80:],
        manual["prediction"],
    )
    assert model.result["pretraining_phases"] == ["contrastive", "surrogate"]
    assert np.abs(prediction["y"] / y - 1).mean() < 0.1
    assert ((prediction["lower"] <= y) & (y <= prediction["upper"])).mean() >= 0.7
    assert_same_weights(manual["encoder"], manual["encoder_weights"])
    model.save(tmp_path / "run")
    restored = pickle.loads(pickle.dumps(sibcl_tf.load(tmp_path / "run")))
    np.testing.assert_allclose(restored.predict_mean(x), prediction["y"], rtol=1e-6)
    model.export(tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["y"], {"x": x})
    np.testing.assert_allclose(exported, prediction["y"], rtol=1e-5)


def test_a_frozen_custom_encoder_keeps_its_weights_and_needs_its_class_to_load(
    tmp_path, monkeypatch
):
    encoder = build_encoder(Square())
    encoder.trainable = False
    experiment = resolve_job(encoder, method="sl", finetune_epochs=1, finetune_steps=1).experiment
    training = NetworkTraining(experiment, None, Samples.of(X, Y[:, 0]), TrainingLog())
    # With a pruner, as in `method="auto"`, each member is initialised independently.
    ensemble, *_ = training.finetune(training.pretrain(), np.arange(24) % 2, "", lambda *_: True)
    Snapshots(ensemble).save(path := tmp_path / "pretrained.keras")
    for member in load_snapshots(path).members:
        assert_same_weights(member.get_layer("encoder"), encoder.get_weights())

    with zipfile.ZipFile(path) as file:
        assert b"tests>Square" in file.read("config.json")
    monkeypatch.delitem(keras.saving.get_custom_objects(), "tests>Square")
    with pytest.raises(InputError, match="needs 'Square', which is not registered"):
        load_snapshots(path)


def test_the_identity_depends_on_the_encoders_layers_and_weights_but_not_their_names():
    encoders = [
        build_encoder(layers.ReLU(limit), seed=seed)
        for limit, seed in ((1, 0), (1, 0), (2, 0), (1, 1))
    ]
    first, same, *others = (resolve_job(encoder).identity for encoder in encoders)
    assert first == same and len({first, *others}) == 3


@pytest.mark.parametrize(
    ("build", "expected_text"),
    [
        (lambda: build_encoder(layers.Lambda(lambda x: x)), "Replace each Lambda"),
        (lambda: build_encoder(Unregistered()), "Could not locate class 'Unregistered'"),
        (lambda: build_encoder(shape=(8, 8, 1)), r"cannot take samples of shape \(4, 4, 1\)"),
        (lambda: build_encoder(layers.Reshape((2, 3))), r"returns \(None, 2, 3\)"),
        (lambda: build_encoder(layers.Dense(2, dtype="float64")), "has float64"),
        (lambda: 3, "a name or a keras.Model, but it is 3"),
        (lambda: "custom", "pass that model"),
    ],
)
def test_an_unusable_encoder_is_refused_before_training(build, expected_text):
    with pytest.raises(InputError, match=expected_text):
        resolve_job(build())


@pytest.mark.parametrize("name", ["simclr", "byol", "surrogate"])
def test_fit_and_the_compiled_loop_give_the_same_weights(name, tmp_path):
    encoder = build_encoder(layers.BatchNormalization())
    if name == "surrogate":
        model, loss = sibcl_tf.SurrogateModel(encoder, layers.Dense(1)), "mse"
        x = keras.Input((4, 4, 1))
        network = keras.Model([x, keras.Input((0,))], model.head(encoder(x)))
        phase = Supervised([clone_with_weights(network)], LOSSES["squared"])
        batches = make_supervised_batches(Samples.of(X, Y), [[np.arange(24)]], GROUP, 8, 1)
        trained, copy = network, phase.networks[0]
    else:
        model, loss = sibcl_tf.ContrastiveModel(encoder, name, width=16), None
        phase = Contrastive(
            type(model).from_config(keras.saving.serialize_keras_object(model)["config"]).objective
        )
        batches = make_contrastive_batches(None, X, GROUP, "stochastic", 8)
        trained, copy = model.objective, phase.objective
    copy.set_weights(initial := trained.get_weights())
    stage = Stage(name, phase, batches, 1e-2, 1, CONFIG)
    # With SGD, unlike Adam, rounding stays small where a gradient is 0, as before a normalisation.
    phase.compile(keras.optimizers.SGD(1e-2))
    steps = [
        batches.augment(batches.gather(d), Shard()) for d in batches.make_epoch(stage.get_seed())
    ]
    steps = [(data[0], data[-1]) if loss else tuple(tf.split(data[0], 2)) for data in steps]
    dataset = tf.data.Dataset.from_tensor_slices(tuple(map(tf.stack, zip(*steps, strict=True))))
    model.compile(keras.optimizers.SGD(1e-2), loss)
    history = model.fit(dataset, verbose=0, shuffle=False).history
    assert {key: values[0] for key, values in history.items()} == pytest.approx(
        stage.run_epoch(), 1e-5
    )
    assert_same_weights(trained, copy.get_weights(), 1e-6)
    assert np.abs(trained.get_weights()[0] - initial[0]).max() > 1e-3

    model.save(tmp_path / "phase.keras")
    loaded = keras.saving.load_model(tmp_path / "phase.keras")
    assert_same_weights(loaded, model.get_weights())
    assert loaded.optimizer.iterations == 3


def test_fit_on_two_devices_matches_one():
    def fit(strategy):
        with strategy.scope():
            contrastive = sibcl_tf.ContrastiveModel(encoder := build_encoder(), width=16)
            contrastive.compile(keras.optimizers.SGD(0.1))
            surrogate = sibcl_tf.SurrogateModel(encoder, layers.Dense(1))
            surrogate.compile(keras.optimizers.SGD(0.1), "mse")
        for model, data in (contrastive, (X, X[:, ::-1])), (surrogate, (X, Y)):
            if strategy.num_replicas_in_sync == 1:
                model.train_step(tuple(map(tf.constant, data)))
            else:
                model.fit(tf.data.Dataset.from_tensors(data), verbose=0, shuffle=False)
        return surrogate

    mirrored = fit(get_strategy("mirrored"))  # a second strategy would reuse its collectives' keys
    assert_same_weights(mirrored, fit(tf.distribute.get_strategy()).get_weights(), 1e-6)


def test_calibration_fits_a_gain_and_an_offset_for_each_output():
    model = sibcl_tf.FineTuningModel(build_encoder(), layers.Dense(2))
    y = np.asarray(model(X)) * [3, -2] + [1, 5]
    for _ in range(2):
        model.calibrate(X, y)
        np.testing.assert_allclose(model(X), y, atol=1e-5)
    with pytest.raises(InputError, match=r"y has shape \(24, 1\)"):
        model.calibrate(X, Y)


def test_dropout_resumes_exactly_from_a_checkpoint(tmp_path, monkeypatch):
    def train():
        keras.utils.set_random_seed(0)
        encoder, x = (
            build_encoder(layers.Dropout(0.5), layers.Dense(1)),
            keras.Input((4, 4, 1)),
        )
        phase = Supervised([keras.Model([x, keras.Input((0,))], encoder(x))], LOSSES["squared"])
        stage = Stage("surrogate", phase, batches, 1e-2, 2, CONFIG)
        list(run_epochs("", [stage] * 2, TrainingLog(checkpoint_directory=tmp_path), {}))
        return encoder

    batches = make_supervised_batches(
        Samples.of(X, Y), [[np.arange(24)]], build_group((), GROUP.array_types), 8, 1
    )
    monkeypatch.setattr("sibcl_tf.training.checkpoints.MAX_TIME_FRACTION", 1e9)
    expected = train().get_weights()
    (tmp_path / "2.npz").unlink()
    assert_same_weights(train(), expected)


def test_views_are_images_of_one_input_and_change_with_each_epoch():
    def read_epochs(seed):
        options = {"invariances": ["rotate", "mirror"], "sampling": "standard", "seed": seed}
        dataset = sibcl_tf.make_view_dataset(X[..., 0], batch_size=8, **options)
        assert len(dataset) == 3
        return np.array([list(dataset.as_numpy_iterator()) for _ in range(2)])

    epochs = read_epochs(1)
    assert epochs.shape == (2, 3, 2, 8, 4, 4, 1)
    images = [np.rot90(side, turns, (1, 2)) for side in (X, X[:, ::-1]) for turns in range(4)]
    sources = {x.tobytes(): row for image in images for row, x in enumerate(image)}
    rows = np.reshape([sources[x.tobytes()] for x in epochs.reshape(-1, 4, 4, 1)], (2, 3, 2, 8))
    np.testing.assert_array_equal(rows[:, :, 0], rows[:, :, 1])
    assert sorted(rows[0, :, 0].ravel()) == list(range(24)) and (rows[0] != rows[1]).any()
    assert (epochs[:, :, 0] != epochs[:, :, 1]).any()
    np.testing.assert_array_equal(read_epochs(1), epochs)
    assert (read_epochs(2) != epochs).any()


def test_augmented_labels_follow_their_inputs():
    def compute_gradient(x):
        return np.stack([np.roll(x, -1, axis) - np.roll(x, 1, axis) for axis in (1, 2)], -1)

    options = {"invariances": "translate,mirror", "field": True, "y_components": "vector"}
    x = np.random.default_rng(0).random((8, 6, 6))
    ((moved, y),) = sibcl_tf.make_augmented_dataset(x, compute_gradient(x), **options)
    np.testing.assert_allclose(y, compute_gradient(moved.numpy()[..., 0]), atol=1e-6)
    assert not np.isin(moved[:, 0, 0, 0], np.float32(x[:, 0, 0])).all()

    cells, bands = np.full((4, 32, 32), 4), np.full((4, 6, 25, 25), 0.5)
    ((eps, y),) = sibcl_tf.make_augmented_dataset(
        cells, bands, invariances="scale", task="phc_bands"
    )
    np.testing.assert_allclose(y[:, 0, 0, 0], eps[:, 0, 0, 0] ** -0.5, rtol=1e-5)
    assert np.ptp(eps) > 0.1


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"y": Y[:5]}, r"and y \(5, 1\)"),
        ({"x": X * np.nan}, "x holds NaN in sample 0"),
        ({"x": X * 1j}, "complex64"),
        ({"x": np.tile(X, 2), "channels": "last"}, "x has 2 channels"),
        ({"invariances": "scale"}, "pass `task`"),
        ({"task": "tise2d"}, "tise2d has samples"),
        ({"batch_size": 0}, "`batch_size` must be a positive integer, but it is 0"),
    ],
)
def test_a_dataset_refuses_unusable_arguments(arguments, expected_text):
    with pytest.raises(InputError, match=expected_text):
        sibcl_tf.make_augmented_dataset(**{"x": X, "y": Y, "invariances": "flip"} | arguments)


def test_the_models_refuse_unusable_arguments():
    with pytest.raises(InputError, match="with a keras.Input"):
        sibcl_tf.ContrastiveModel(keras.Sequential([layers.Flatten()]))
    with pytest.raises(InputError, match="Unknown objective 'moco'"):
        sibcl_tf.ContrastiveModel(build_encoder(), "moco")
    for model, expected_text in (
        (sibcl_tf.ContrastiveModel(build_encoder()), "needs pairs of views"),
        (sibcl_tf.SurrogateModel(build_encoder(), layers.Dense(1)), "needs a loss"),
    ):
        model.compile("adam")
        with pytest.raises(InputError, match=expected_text):
            model.fit(X, Y, verbose=0)
