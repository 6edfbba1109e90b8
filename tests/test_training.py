import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import make_training_spec

from sibcl_tf import config
from sibcl_tf.data.batches import Shard, make_contrastive_batches, make_supervised_batches
from sibcl_tf.data.samples import Samples
from sibcl_tf.errors import NumericalError
from sibcl_tf.experiment import Experiment
from sibcl_tf.learners import TASK_LEARNERS
from sibcl_tf.model.folds import assign_folds
from sibcl_tf.networks.encoders import ENCODERS
from sibcl_tf.networks.heads import HEADS, build_network
from sibcl_tf.networks.losses import LOSSES
from sibcl_tf.networks.transforms import LABEL_TRANSFORMS
from sibcl_tf.objectives import OBJECTIVES
from sibcl_tf.objectives.byol import compute_byol_loss
from sibcl_tf.objectives.objective import compute_embedding_spread
from sibcl_tf.objectives.simclr import compute_nt_xent_loss
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.metrics import affine_fit
from sibcl_tf.symmetry.group import VIEW_SAMPLERS, Group
from sibcl_tf.training import hardware
from sibcl_tf.training.adam import FusedAdam
from sibcl_tf.training.duration import count_training_passes
from sibcl_tf.training.loop import TrainingLog
from sibcl_tf.training.phases import Contrastive, Supervised
from sibcl_tf.training.pretraining import make_pretraining_stages, pretrain
from sibcl_tf.training.recipes import RECIPES, interleave_stages

SEED = tf.constant([1, 2], tf.int64)


def make_experiment(task, **settings):
    return Experiment.with_defaults(PROBLEMS[task], {"task": task, **settings})


def make_pretraining_arguments(**settings):
    """Return the arguments of `pretrain` for a small problem whose label is the input's mean."""
    small = {"width": 32, "resolution": 8, "surrogate_steps": 1, "contrastive_batch": 48}
    small |= {"encoder": "plain", "head": "dense"}
    experiment = make_experiment("tise2d", **small | settings)
    x = np.random.default_rng(0).normal(size=(192, 8, 8, 1)).astype(np.float32)
    keras.utils.set_random_seed(0)
    surrogate = Samples.of(x[:64], x[:64].mean(axis=(1, 2, 3)))
    return (
        make_training_spec(experiment),
        build_network(experiment.make_network_spec()),
        surrogate,
        Samples.of(x[64:]),
    )


def read_epoch(batches, seed=SEED):
    return [batches.augment(batches.gather(draws), Shard()) for draws in batches.make_epoch(seed)]


def compute_cosine_similarity(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(
    ("setting", "table"),
    [
        ("method", {"auto", "kernel", *RECIPES, *TASK_LEARNERS}),
        ("contrastive", OBJECTIVES),
        ("sampling", VIEW_SAMPLERS),
        ("encoder", ENCODERS),
        ("head", HEADS),
        ("label_transform", {"auto", *LABEL_TRANSFORMS}),
    ],
)
def test_flag_choices_match_the_registry(setting, table):
    assert set(config.SETTINGS[setting].metadata["choices"]) == set(table)


def test_nt_xent_is_equation_4_1(rng):
    z = rng.normal(size=(6, 4)).astype(np.float32)
    losses = []
    for i in range(6):
        positive = np.exp(compute_cosine_similarity(z[i], z[(i + 3) % 6]) / 0.1)
        losses.append(
            -np.log(
                positive
                / sum(
                    np.exp(compute_cosine_similarity(z[i], z[j]) / 0.1) for j in range(6) if j != i
                )
            )
        )
    assert float(compute_nt_xent_loss(tf.constant(z), 0.1)) == pytest.approx(
        np.mean(losses), rel=1e-5
    )


def test_byol_loss_is_equation_4_2(rng):
    predictions, targets = rng.normal(size=(2, 6, 4)).astype(np.float32)
    losses = [
        2 - 2 * compute_cosine_similarity(predictions[i], targets[(i + 3) % 6]) for i in range(6)
    ]
    assert float(compute_byol_loss(predictions, targets)) == pytest.approx(
        np.mean(losses), rel=1e-5
    )


def test_the_surrogate_loss_of_the_dos_is_equation_4_4():
    loss = LOSSES[PROBLEMS["phc_dos"].surrogate_loss](tf.constant([[-1.0, 3.0]]))
    assert float(loss) == pytest.approx((np.log(2) + np.log(4)) / 2)


def test_embedding_spread_detects_collapse(rng):
    spread = rng.normal(size=(500, 16)).astype(np.float32)
    assert float(compute_embedding_spread(spread)) > 0.99
    assert float(compute_embedding_spread(1 + 1e-3 * spread)) < 0.01


def test_the_byol_target_is_the_exact_moving_average():
    arguments = make_pretraining_arguments(
        contrastive="byol", target_decay=0.9, rate_decay="plateau", contrastive_rate=0.01
    )
    stage = make_pretraining_stages(*arguments)[0]
    byol = stage.phase.objective
    online = byol.encoder.trainable_variables + byol.projector.trainable_variables
    target = byol.target_encoder.trainable_variables + byol.target_projector.trainable_variables
    expected = [variable.numpy() for variable in online]
    for batch in read_epoch(stage.batches):
        stage.phase.train_step(batch)
        expected = [0.9 * e + 0.1 * v.numpy() for e, v in zip(expected, online, strict=True)]
    for variable, values in zip(target, expected, strict=True):
        np.testing.assert_allclose(variable.numpy(), values, atol=1e-6)
    assert np.abs(target[0].numpy() - online[0].numpy()).max() > 1e-3


def test_a_contrastive_batch_is_a_third_surrogate():
    surrogate, unlabelled = -np.arange(1, 41)[:, None], np.arange(80)[:, None]
    batches = make_contrastive_batches(surrogate, unlabelled, Group(), "stochastic", 12)
    epoch = np.array([views[:12, 0] for (views,) in read_epoch(batches)])
    np.testing.assert_array_equal((epoch < 0).sum(axis=1), [4] * 10)
    np.testing.assert_array_equal(np.sort(epoch, axis=None), np.arange(-40, 80))


def test_batches_use_only_the_members_rows_and_depend_only_on_the_seed():
    samples = Samples.of(np.arange(20.0)[:, None], np.arange(20.0))
    batches = make_supervised_batches(samples, [[np.arange(12), np.arange(12, 20)]], Group(), 4, 6)

    def epoch(seed):
        return np.reshape([y for *_, y in read_epoch(batches, seed)], (6, 2, 4))

    np.testing.assert_array_equal(np.sort(epoch(SEED)[:, 0], axis=None), np.repeat(range(12), 2))
    assert set(epoch(SEED)[:, 1].ravel()) == set(range(12, 20))
    np.testing.assert_array_equal(epoch(SEED), epoch(SEED))
    assert not np.array_equal(epoch(SEED), epoch(SEED + 1))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "cscscs"),
        ({"interval": 2, "sampling": "independent"}, "ccsscs"),
        ({"schedule": "sequential", "contrastive": "byol"}, "cccsss"),
        ({"schedule": "joint", "invariances": "none"}, "jjj"),
        ({"method": "tl"}, "sss"),
    ],
)
def test_schedules_and_snapshots(settings, expected, tmp_path):
    order = []
    arguments = make_pretraining_arguments(pretrain_epochs=(1, 3), **settings)
    early, late = pretrain(
        *arguments, TrainingLog(lambda name, *_: order.append(name[0]), tmp_path)
    )
    assert "".join(order) == expected
    np.testing.assert_array_equal(late.get_weights()[0], arguments[1].get_weights()[0])
    assert not np.array_equal(early.get_weights()[0], late.get_weights()[0])


def test_interleave_stages():
    assert "".join(interleave_stages("ab", 5, 2)) == "aabbaabbab"


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_objective_learns_without_collapse(objective):
    arguments = make_pretraining_arguments(
        contrastive=objective, contrastive_rate=3e-3, pretrain_epochs=(60,)
    )
    stage = make_pretraining_stages(*arguments)[0]
    first, *_, last = (stage.run_epoch() for _ in range(60))
    assert last["loss"] < 0.7 * first["loss"]
    assert last["embedding_spread"] > 0.5


def test_a_loss_that_is_not_finite_is_an_error(tmp_path):
    spec, network, surrogate, _ = make_pretraining_arguments(method="tl")
    surrogate.y[3] = np.inf
    with pytest.raises(NumericalError, match="surrogate loss"):
        pretrain(spec, network, surrogate, None, TrainingLog(lambda *_: None, tmp_path))


@pytest.mark.parametrize(
    ("task", "channels", "units"),
    [
        ("phc_dos", [64, 256, 256], [1024, 1024, 1024, 1024, 512, 400]),
        ("phc_bands", [64, 256, 256], [256, 1024] + [256, 512, 512, 625] * 6),
        ("tise2d", [64, 256, 256, 256], [256, 256, 256, 256, 32, 1]),
        ("tise3d", [64, 256, 256, 256], [256, 256, 256, 256, 32, 1]),
    ],
)
def test_the_thesis_networks_have_their_shapes_and_take_a_step(task, channels, units, rng):
    experiment = make_experiment(task, preset="paper")
    layout, network = experiment.problem.layout, build_network(experiment.make_network_spec())
    kernels = [v.shape for v in network.trainable_variables if v.name == "kernel"]
    assert experiment.grid_shape == layout.grid_shape
    assert [shape[-1] for shape in kernels if len(shape) > 2] == channels
    assert kernels[0] == (5,) * len(layout.grid_shape) + (1, 64)
    assert sorted(shape[-1] for shape in kernels if len(shape) == 2) == sorted(units)

    group = make_training_spec(experiment).group
    phase = Supervised([network], LOSSES["squared"])
    phase.compile(keras.optimizers.SGD(1e-2))
    x = rng.uniform(1, 20, (1, *layout.grid_shape, 1)).astype(np.float32)
    samples = Samples.of(x, rng.random((1, *layout.label_shape), np.float32))
    (batch,) = read_epoch(make_supervised_batches(samples, [[np.arange(1)]], group, 1, 1))
    before = network.get_weights()[0]
    assert np.isfinite(phase.train_step(batch)["loss"])
    assert not np.array_equal(network.get_weights()[0], before)


def test_the_thesis_projector():
    experiment = make_experiment("tise2d", preset="paper")
    unlabelled = Samples.of(np.zeros((4, 32, 32, 1), np.float32))
    (stage,) = make_pretraining_stages(
        make_training_spec(experiment),
        build_network(experiment.make_network_spec()),
        None,
        unlabelled,
    )
    assert isinstance(stage.phase, Contrastive)
    weights = stage.phase.objective.projector.get_weights()
    assert [w.shape for w in weights[::2]] == [(256, 1024), (1024, 256)]


def test_folds_are_balanced_and_do_not_split_groups(rng):
    groups = rng.integers(0, 30, 200)
    folds = assign_folds(groups, 5, seed=0)
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    assert np.ptp(np.bincount(folds)) <= 4
    assert set(assign_folds(np.arange(9) % 3, 5, seed=0)) == {0, 1, 2}


def test_affine_fit_is_least_squares(rng):
    source = rng.normal(size=50)
    target = 3 - 2 * source + rng.normal(size=50)
    np.testing.assert_allclose(
        np.ravel(affine_fit(source, target, (0,))), np.polyfit(source, target, 1)
    )


@pytest.mark.parametrize("preset", config.PRESETS)
@pytest.mark.parametrize("task", PROBLEMS)
def test_every_preset_accepts_every_surrogate_and_flags_override_it(task, preset):
    for surrogate in PROBLEMS[task].simulator.surrogates:
        settings = make_experiment(task, preset=preset, surrogate=surrogate, n_surrogate=77).config
        assert (settings.surrogate, settings.n_surrogate) == (surrogate, 77)


def test_the_expected_duration_counts_every_pass():
    settings = {"pretrain_epochs": (2, 5), "finetune_epochs": 3, "folds": 4, "n_labels": 8}
    experiment = make_experiment("tise2d", preset="paper", **settings)
    assert (
        count_training_passes(make_training_spec(experiment), 10, 20)
        == 5 * (10 + 2 * 30) + 2 * 3 * 4 * 6
    )
    assert (
        count_training_passes(make_training_spec(experiment.changed(method="sl")), 10, 20)
        == 3 * 4 * 6
    )


def test_fused_adam_matches_keras_adam(rng):
    start, *gradients = rng.normal(size=(6, 5)).astype(np.float32)
    results = []
    for optimizer in (FusedAdam(0.1), keras.optimizers.Adam(0.1)):
        variable = keras.Variable(start)
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)], [variable])
        results.append(variable.numpy())
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize(
    ("task", "settings", "bfloat16", "expected"),
    [
        ("tise3d", {}, True, ("float32", "off")),
        ("phc_bands", {}, True, ("float32", "on")),
        ("tise3d", {"preset": "paper"}, True, ("mixed_bfloat16", "off")),
        ("tise3d", {"preset": "paper"}, False, ("float32", "off")),
        ("phc_dos", {"preset": "paper"}, True, ("float32", "off")),
        ("tise2d", {"precision": "mixed_bfloat16", "xla": "on"}, False, ("mixed_bfloat16", "on")),
    ],
)
def test_precision_and_xla_resolve_from_the_hardware(
    task, settings, bfloat16, expected, monkeypatch
):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: bfloat16)
    resolved = hardware.resolve_hardware_settings(make_experiment(task, **settings)).config
    assert (resolved.precision, resolved.xla) == expected


@pytest.mark.parametrize(
    ("settings", "tolerance"), [({"xla": "on"}, 1e-5), ({"precision": "mixed_bfloat16"}, 0.05)]
)
def test_xla_and_bfloat16_change_only_the_rounding(settings, tolerance):
    argument_sets = [make_pretraining_arguments(method="tl_i", **s) for s in ({}, settings)]
    stages = [make_pretraining_stages(*arguments)[0] for arguments in argument_sets]
    plain, changed = ([stage.run_epoch()["loss"] for _ in range(4)] for stage in stages)
    np.testing.assert_allclose(changed, plain, rtol=tolerance)
    types = {layer.compute_dtype for layer in argument_sets[1][1].get_layer("encoder").layers[1:]}
    assert ("bfloat16" in types) == ("precision" in settings)


def test_more_labels_train_longer_unless_the_steps_are_given():
    steps = [make_experiment("tise2d", n_labels=n).config.finetune_steps for n in (20, 100, 1000)]
    assert steps == [100, 100, 631]
    assert make_experiment("tise2d", n_labels=1000, finetune_steps=7).config.finetune_steps == 7
