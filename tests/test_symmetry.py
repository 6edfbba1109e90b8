import functools

import numpy as np
import pytest
import tensorflow as tf

from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.array_type import ArrayType
from sibcl_tf.problems.invariances import parse_invariances, point_operations
from sibcl_tf.problems.layout import Layout
from sibcl_tf.symmetry.group import VIEW_SAMPLERS, build_group
from sibcl_tf.symmetry.point_group import MIN_REFLECTED_BATCH


def group_of(names, layout):
    invariances = parse_invariances(names, layout.grid_shape)
    return build_group(invariances, (layout.x, layout.y), value_range=layout.value_range)


@functools.cache
def solve_once(solve, data, shape):
    """Solve the float32 input `data`. The photonic tasks share their solver and their inputs."""
    return solve(np.frombuffer(data, np.float32).reshape(shape))


def operations(names, dim, closed=True):
    return point_operations(parse_invariances(names, (4,) * dim), dim, closed)


@pytest.mark.parametrize(
    ("names", "dim", "order"),
    [
        ("none", 2, 1),
        ("flip", 1, 2),
        ("flip:0", 2, 2),
        ("flip", 2, 4),
        ("rotate", 2, 4),
        ("mirror", 2, 8),
        ("rotate,mirror", 2, 8),
        ("flip:0,flip:2", 3, 4),
        ("rotate:2", 3, 4),
        ("rotate", 3, 24),
        ("rotate,mirror", 3, 48),
        ("transpose", 2, 2),
        ("transpose:0", 3, 2),
        ("transpose", 3, 6),
    ],
)
def test_point_groups_close_and_start_with_the_identity(names, dim, order):
    matrices = operations(names, dim)
    members = {matrix.tobytes() for matrix in matrices}
    assert len(members) == len(matrices) == order
    assert np.array_equal(matrices[0], np.eye(dim))
    assert {(a @ b).tobytes() for a in matrices for b in matrices} == members


@pytest.mark.parametrize(("dim", "mirrors"), [(2, 4), (3, 9)])
def test_an_ablation_of_mirrors_has_no_rotation(dim, mirrors):
    determinants = np.linalg.det(operations("mirror", dim, closed=False))
    np.testing.assert_allclose(determinants, [1] + [-1] * mirrors)


def test_each_sample_gets_its_own_image_of_4mm(rng):
    x = rng.random((5, 5, 2), np.float32)
    group = group_of("rotate,mirror", Layout(input_shape=x.shape, channel_axis=-1))
    elements = (np.arange(8, dtype=np.float32)[:, None] + 0.5) / 8
    images = group.act(elements, tf.constant([x] * 8))[0].numpy()
    expected = [np.rot90(side, turns) for side in (x, x[::-1]) for turns in range(4)]
    assert {image.tobytes() for image in images} == {image.tobytes() for image in expected}


@pytest.mark.parametrize(
    ("names", "grid"),
    [("flip", (5,)), ("mirror", (3, 3)), ("mirror", (3,) * 3), ("rotate:1", (4, 3, 4))],
)
def test_a_large_batch_is_reflected_to_the_images_of_its_operations(names, grid, rng):
    array_type = ArrayType.joining(grid, ["scalar", "vector", "tensor"], len(grid))
    (factor,) = build_group(parse_invariances(names, grid), (array_type,)).factors
    x = rng.random((MIN_REFLECTED_BATCH, *array_type.shape), np.float32)
    rows = np.arange(len(x))
    elements = np.float32(rows[:, None] % factor.order + 0.5) / factor.order
    expected = array_type.images(x, factor.operations)[rows, rows % factor.order]
    np.testing.assert_array_equal(factor.act(elements, x, array_type, x), expected.reshape(x.shape))


def test_axis_limits(rng):
    x = rng.random((1, 4, 6), np.float32)
    group = group_of("translate:1,flip:0", Layout(input_shape=(4, 6)))
    (moved,) = group.act(np.float32([[2.5 / 6, 0.9]]), tf.constant(x))
    np.testing.assert_array_equal(moved, np.roll(x, -2, axis=2)[:, ::-1])


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_field_label_moves_with_its_input(channels_first, rng):
    x = rng.random((16, 6, 6, 2), np.float32)
    as_label = (lambda v: np.moveaxis(v, -1, 1)) if channels_first else np.asarray
    layout = Layout(
        input_shape=(6, 6, 2),
        channel_axis=-1,
        label_shape=as_label(x).shape[1:],
        label_axes=(1, 2) if channels_first else (0, 1),
        label_translates=True,
    )
    group = group_of("translate,rotate,mirror", layout)
    elements = rng.random((16, group.size), np.float32)
    moved, label = group.act(elements, tf.constant(x), tf.constant(as_label(x)))
    assert not np.array_equal(moved, x)
    np.testing.assert_array_equal(label, as_label(moved.numpy()))


@pytest.mark.parametrize("task", PROBLEMS)
def test_solving_a_transformed_input_transforms_its_label(task, rng):
    problem = PROBLEMS[task]
    simulator, group = problem.simulator, group_of(problem.invariances, problem.layout)
    x = simulator.sample(np.random.default_rng(3)).astype(np.float32)
    y = np.float32(solve_once(simulator.solve, x.tobytes(), x.shape)[problem.label])
    # Each factor alone, the point group in eight elements; then all of them together.
    steps = (np.arange(8)[:, None] + 0.5) / 8
    alone = [
        steps[:: 1 if hasattr(f, "order") else 3] * own
        for f, own in zip(group.factors, group.make_factor_mask(), strict=True)
    ]
    elements = np.vstack([*alone, rng.random((2, group.size))], dtype=np.float32)
    count = len(elements)
    moved, labels = group.act(elements, tf.constant([x] * count), tf.constant([y] * count))
    solved = np.array(
        [solve_once(simulator.solve, v.tobytes(), v.shape)[problem.label] for v in moved.numpy()]
    )
    assert len({v.tobytes() for v in moved.numpy()}) >= 8
    assert problem.metric(labels.numpy(), solved).max() < 5e-4
    if task == "phc_bands":  # the label's action is needed: the cell is not symmetric by chance
        assert problem.metric(np.array([y] * count), solved)[4:11].max() > 2e-3


def test_zeros_are_the_identity(rng):
    problem = PROBLEMS["phc_bands"]
    group = group_of(problem.invariances, problem.layout)
    x, y = rng.uniform(2, 9, (3, 32, 32)).astype("f4"), rng.random((3, 6, 25, 25), np.float32)
    moved = group.act(np.zeros((3, group.size), "f4"), tf.constant(x), tf.constant(y))
    np.testing.assert_array_equal(moved[0], x)
    np.testing.assert_array_equal(moved[1], y)


def test_scaling_is_log_uniform_over_all_that_stays_in_range():
    group = group_of("scale", PROBLEMS["phc_dos"].layout)
    cells = tf.constant(np.resize(np.float32([2, 5]), (1000, 32, 32)))
    elements = (np.arange(1000, dtype=np.float32)[:, None] + 0.5) / 1000
    factors = np.sort(group.act(elements, cells)[0].numpy()[:, 0, 0] / 2)
    np.testing.assert_allclose(factors, np.geomspace(1 / 2, 20 / 5, 1000), rtol=3e-3)


def test_only_true_invariances_make_contrastive_views():
    bands, dos = (
        group_of(PROBLEMS[t].invariances, PROBLEMS[t].layout) for t in ("phc_bands", "phc_dos")
    )
    assert [type(factor).__name__ for factor in bands.get_label_stabilizer().factors] == [
        "Translation"
    ]
    assert dos.get_label_stabilizer() == dos


def test_the_distributions_of_the_three_samplers(rng):
    group = group_of("translate,rotate,mirror,scale", PROBLEMS["phc_dos"].layout)

    def draw(name):
        def uniform(last):
            return tf.constant(rng.random((1, 2, 20_000, last), np.float32))

        return np.asarray(VIEW_SAMPLERS[name](group, uniform))

    standard, stochastic, independent = map(draw, ("standard", "stochastic", "independent"))
    assert standard.shape == stochastic.shape == (1, 2, 20_000, 4)
    np.testing.assert_allclose(np.histogram(standard, 8, (0, 1))[0] / standard.size, 1 / 8, 0.03)

    # Both shifts go together; the three factors and the two views are independent coin tosses.
    applied = stochastic[0] != 0
    np.testing.assert_array_equal(applied[..., 0], applied[..., 1])
    patterns = np.hstack(applied[..., 1:]) @ 2 ** np.arange(6)
    np.testing.assert_allclose(np.bincount(patterns) / 20_000, 1 / 64, rtol=0.25)
    assert stochastic[stochastic != 0].mean() == pytest.approx(0.5, abs=0.01)

    used = (independent != 0).mean(axis=(1, 2)).round(2)
    np.testing.assert_array_equal(used, [[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("channels_first", [False, True])
def test_a_gradient_and_a_hessian_turn_with_their_field(dim, channels_first, rng):
    def derivatives(u):
        slopes = [np.gradient(u, axis=axis) for axis in range(dim)]
        pairs = [(0, 0), (1, 1), (0, 1)]
        if dim == 3:
            pairs = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
        hessian = [np.gradient(slopes[a], axis=b) for a, b in pairs]
        return np.stack([u, *slopes, *hessian], axis=0 if channels_first else -1)

    u, matrices, axes = rng.random((4,) * dim), operations("mirror", dim), np.arange(dim)
    words = ("scalar", "vector", "tensor")
    kind = ArrayType(derivatives(u).shape, tuple(axes + channels_first), words, dim)
    turned = ArrayType(u.shape, tuple(axes), dim=dim).images(u[None], matrices)[0]
    expected = [derivatives(image.reshape(u.shape)).ravel() for image in turned]
    images = kind.images(derivatives(u)[None], matrices)[0]
    np.testing.assert_allclose(images, expected, atol=1e-12)

    batch = derivatives(u)[None]
    for image in images:
        ours, theirs = (kind.statistics(v.reshape(batch.shape)) for v in (image, batch))
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
