import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core import shuffle

from sibcl_tf.data.generated import GeneratedSource
from sibcl_tf.errors import InputError
from sibcl_tf.experiment import Experiment
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.parts import SplitSpec
from sibcl_tf.runs.job import Request, resolve_run
from tfds_builders.simulated import SimulatedBuilder
from tfds_builders.tise.tise_dataset_builder import Tise

ROOT = Path(__file__).parents[1]


def source_of(data_dir, **settings):
    experiment = Experiment.with_defaults(PROBLEMS["tise2d"], {"task": "tise2d", **settings})
    return GeneratedSource(experiment, data_dir)


def stored(data_dir):
    return sorted(path.parent.name for path in data_dir.glob("*/*/1.0.0"))


@pytest.mark.parametrize(
    ("arguments", "config"),
    [
        (["tfds_builders/tise"], "tise/2d-test-3"),
        (["phc", "--imports=tfds_builders"], "phc/tm-surrogate-circles-3"),
    ],
)
def test_tfds_build(arguments, config, tmp_path):
    dataset, name = config.split("/")
    command = [Path(sys.executable).with_name("tfds"), "build", *arguments, f"--config={name}"]
    subprocess.run([*command, f"--data_dir={tmp_path}"], cwd=ROOT, check=True)
    part = SplitSpec.from_name(name)
    simulator = PROBLEMS["tise2d" if dataset == "tise" else "phc_dos"].simulator
    built = tfds.builder_from_directory(tmp_path / config / "1.0.0").as_dataset(split=part.split)
    examples = list(built.as_numpy_iterator())
    assert len(examples) == 3
    for key, expected in part.example(simulator, 2).items():
        np.testing.assert_allclose(examples[2][key], expected, atol=1e-5)


def test_beam_builds_the_same_examples(tmp_path):
    options = "direct_running_mode=multi_processing,direct_num_workers=2"
    command = [Path(sys.executable).with_name("tfds"), "build", "tfds_builders/tise"]
    command += ["--config=2d-labelled0-30", f"--beam_pipeline_options={options}"]
    done = subprocess.run(
        [*command, f"--data_dir={tmp_path}"], cwd=ROOT, check=True, capture_output=True, text=True
    )
    assert "sdk_worker" in done.stderr  # what Beam calls its processes
    beam, default = (
        source_of(d, n_labels=30).load_labelled() for d in (tmp_path, tmp_path / "plain")
    )
    np.testing.assert_array_equal(beam.x, default.x)
    np.testing.assert_array_equal(beam.y, default.y)


def test_a_longer_split_extends_a_shorter_one_and_serves_it(tmp_path):
    short = source_of(tmp_path, n_labels=10).load_labelled()
    long = source_of(tmp_path, n_labels=40).load_labelled()  # long enough for the worker processes
    np.testing.assert_array_equal(long.x[:10], short.x)
    np.testing.assert_array_equal(long.y[:10], short.y)
    np.testing.assert_array_equal(source_of(tmp_path, n_labels=25).load_labelled().x, long.x[:25])
    assert stored(tmp_path) == ["2d-labelled0-10", "2d-labelled0-40"]


@pytest.mark.parametrize(("cap", "count"), [(3, 5), (3, 8), (0, 8)])
def test_a_capped_build_does_not_pass_for_a_whole_one(cap, count, tmp_path):
    capped = tfds.download.DownloadConfig(max_examples_per_split=cap)
    Tise(config="2d-labelled0-8", data_dir=tmp_path).download_and_prepare(download_config=capped)
    x = source_of(tmp_path, n_labels=count).load_labelled().x
    last = SplitSpec("2d", "labelled0", count).example(PROBLEMS["tise2d"].simulator, count - 1)
    assert len(x) == count
    np.testing.assert_array_equal(x[-1], last["x"])


def test_a_part_that_is_sorted_on_disk_opens_few_files(tmp_path, monkeypatch):
    opened, add = set(), shuffle._Bucket.add
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 0)
    monkeypatch.setattr(shuffle._Bucket, "add", lambda b, *rest: (opened.add(b), add(b, *rest)))
    monkeypatch.setattr("tfds_builders.simulated.map_in_parallel", map)
    x = source_of(tmp_path, n_unlabelled=200).load_unlabelled(np.asarray).x
    part, simulator = SplitSpec("2d", "unlabelled", 200), PROBLEMS["tise2d"].simulator
    np.testing.assert_array_equal(x, [part.example(simulator, i)["x"] for i in range(200)])
    assert len(opened) == 63


def test_a_tilde_in_the_data_dir_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TFDS_DATA_DIR", "~/sets")
    for count in (6, 5):
        assert len(source_of(None, n_labels=count).load_labelled().x) == count
    assert stored(tmp_path / "home" / "sets") == ["2d-labelled0-6"]
    assert not (tmp_path / "~").exists()


def test_a_damaged_dataset_is_named(tmp_path):
    source = source_of(tmp_path, n_labels=10)
    source.load_labelled()
    (records,) = tmp_path.rglob("*.tfrecord*")
    records.write_bytes(records.read_bytes()[:-100])
    with pytest.raises(InputError, match="2d-labelled0-10"):
        source.load_labelled()


def test_a_build_on_a_full_disk_is_named_and_leaves_nothing(tmp_path, file_size_limit):
    with file_size_limit(10_000), pytest.raises(InputError, match="2d-labelled0-10.*free space"):
        source_of(tmp_path, n_labels=10).load_labelled()
    assert not list(tmp_path.rglob("*.tfrecord*"))


def test_a_new_builder_version_gives_a_new_run(monkeypatch):
    simulator = dataclasses.replace(PROBLEMS["tise2d"].simulator, dataset="versioned")
    problem = dataclasses.replace(PROBLEMS["tise2d"], simulator=simulator)
    request = Request({"task": "tise2d"})
    initial_directory = resolve_run(request).directory
    monkeypatch.setitem(PROBLEMS, "tise2d", problem)

    def plan_directory(version):
        class Versioned(SimulatedBuilder, skip_registration=True):
            VERSION = tfds.core.Version(version)
            PROBLEMS = (problem,)

        return resolve_run(request).directory

    assert plan_directory("1.0.0") == initial_directory
    assert len({initial_directory, plan_directory("1.0.1"), plan_directory("2.0.0")}) == 3


def test_planning_knows_the_built_in_versions_without_the_builders():
    expected = {name: str(tfds.builder_cls(name).VERSION) for name in ("tise", "phc")}
    script = f"from sibcl_tf.problems.parts import *; assert DATASET_VERSIONS == {expected}"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_splits_and_seeds_share_no_input():
    simulator = PROBLEMS["tise2d"].simulator
    splits = ("labelled0", "labelled1", "unlabelled", "dev", "test", "surrogate")
    parts = [
        SplitSpec("2d", split, 200, "grid4" if split == "surrogate" else None) for split in splits
    ]
    inputs = {part.example(simulator, i)["x"].tobytes() for part in parts for i in range(200)}
    assert len(inputs) == 1200


@pytest.mark.parametrize("name", ["2d-test", "4d-test-5", "2d-surrogate-5", "2d-test-qho-5"])
def test_a_name_that_is_no_part_is_no_config(name):
    assert Tise.get_builder_config(name) is None


def test_a_build_clears_a_killed_one_and_sees_a_finished_one(tmp_path):
    first, second = (Tise(config="2d-dev-2", data_dir=tmp_path) for _ in range(2))
    leftover = tmp_path / "tise" / "2d-dev-2" / "incomplete.ABC_1.0.0"
    leftover.mkdir(parents=True)
    first.download_and_prepare()
    second.download_and_prepare()
    assert not leftover.exists()
    assert len(list(second.as_dataset(split="dev"))) == 2


@pytest.mark.parametrize("task", PROBLEMS)
def test_every_surrogate_gives_labels_of_the_right_shape(task):
    simulator = PROBLEMS[task].simulator
    for name in simulator.surrogates.keys() - ({"qho_interpolated"} if task == "tise3d" else set()):
        part = SplitSpec(simulator.name, "surrogate", 1, name)
        example = part.example(simulator, 0)
        assert {key: value.shape for key, value in example.items()} == part.shapes(simulator)
        assert all(np.isfinite(value).all() for value in example.values())
