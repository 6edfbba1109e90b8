import json
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorflow import make_ndarray

import sibcl_tf
from sibcl_tf.main import main
from sibcl_tf.physics.bands import empty_lattice_frequencies
from sibcl_tf.physics.cells import rod_cell
from sibcl_tf.physics.dos import EMPTY_LATTICE_DOS
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.problems.parts import SplitSpec
from sibcl_tf.problems.phc import band_edge_error, band_error, dos_error


def load_result(run_dir):
    return json.loads((run_dir / "result.json").read_text())


def generate_test_set(task):
    simulator = PROBLEMS[task].simulator
    split_spec = SplitSpec(simulator.name, "test", simulator.test_size)
    examples = [split_spec.example(simulator, index) for index in range(split_spec.count)]
    return (np.array([e[key] for e in examples]) for key in ("x", PROBLEMS[task].label))


def test_a_run_learns_and_reports(tise2d_run):
    result = load_result(tise2d_run)
    assert (result["task"], result["method"], result["n_labels"]) == ("tise2d", "sibcl", 40)
    assert result["pretraining_phases"] == ["contrastive", "surrogate"]
    baselines = result["baselines"]
    assert result["test_error"] < baselines["constant"] / 3
    assert baselines["surrogate_fitted"] < baselines["surrogate_raw"] < 0.05
    logged = EventAccumulator(str(tise2d_run / "tensorboard")).Reload().Tags()["tensors"]
    assert set(logged) >= {
        "contrastive/loss", "contrastive/embedding_spread", "surrogate/loss", "finetune/loss",
        "finetune/validation_error", "flags", "inputs", "predictions",
    }  # fmt: skip


def test_predict_in_a_new_process_reproduces_the_test_error(tise2d_run, tmp_path):
    x, y = generate_test_set("tise2d")
    np.save(tmp_path / "x.npy", x)
    command = ["predict", f"--run_dir={tise2d_run}", "--inputs=x.npy", "--outputs=y.npz"]
    process = subprocess.run(
        [sys.executable, "-m", "sibcl_tf.main", *command], cwd=tmp_path, capture_output=True
    )
    assert (process.returncode, process.stderr) == (0, b"")
    out = np.load(tmp_path / "y.npz")
    assert np.abs(out["y"] / y - 1).mean() == pytest.approx(load_result(tise2d_run)["test_error"])
    assert (out["lower"] < out["y"]).all() and (out["y"] < out["upper"]).all()


def test_the_stored_flags_reproduce_the_result(tise2d_run, data_dir, tmp_path):
    flagfile = tise2d_run / "run.flags"
    assert main([f"--flagfile={flagfile}", f"--run_dir={tmp_path}", f"--data_dir={data_dir}"]) == 0
    first, second = (load_result(run) | {"seconds": 0} for run in (tise2d_run, tmp_path))
    assert first == second


def test_predictions_are_invariant_and_novel_inputs_are_marked(tise2d_run):
    x, _ = generate_test_set("tise2d")
    model = sibcl_tf.load(tise2d_run)
    y = model.predict(x)["y"]
    for transformed_x in (x[:, ::-1], x.transpose(0, 2, 1), np.rot90(x, axes=(1, 2))):
        np.testing.assert_allclose(model.predict(transformed_x)["y"], y, rtol=1e-5)
    noise = np.random.default_rng(0).random((32, 32))
    outside = model.predict([x[0], x[0] + 3, noise])["outside"]
    assert outside.tolist() == [False, True, True]
    plain = keras.saving.load_model(tise2d_run / "model.keras")
    np.testing.assert_allclose(plain.predict(x, verbose=0), y, rtol=1e-5)


def test_a_finished_run_is_not_overwritten(tise2d_run, tiny_flags, run_failing_command):
    before = (tise2d_run / "model.keras").stat().st_mtime_ns
    arguments = ["--task=tise2d", "--n_labels=40", f"--run_dir={tise2d_run}", *tiny_flags]
    assert "--seed=0" in run_failing_command(*arguments, "--seed=1")
    assert main(arguments) == 0
    assert (tise2d_run / "model.keras").stat().st_mtime_ns == before


def test_a_locked_directory_or_one_with_user_files_is_refused(tmp_path, run_failing_command):
    (tmp_path / "model.keras").write_text("mine")
    assert "model.keras" in run_failing_command("--task=tise2d", f"--run_dir={tmp_path}")
    assert (tmp_path / "model.keras").read_text() == "mine"
    (tmp_path / "model.keras").unlink()
    with filelock.FileLock(tmp_path / ".lock"):
        assert "Another process" in run_failing_command("--task=tise2d", f"--run_dir={tmp_path}")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--task=tise4d", "tise4d"),
        ("--seed=1", "--task"),
        ("fly --task=tise2d", "fly"),
        ("--task=tise2d --colour=red", "colour"),
        ("--task=tise2d --n_labels=many", "many"),
        ("--task=tise2d --n_labels=50000", "50000"),
        ("--task=tise2d --n_labels=3", "--folds=5"),
        ("--task=tise2d --method=magic", "magic"),
        ("--task=tise2d --preset=slow", "slow"),
        ("--task=tise2d --finetune_rate=nan", "nan"),
        ("--task=tise2d --surrogate=circles", "circles"),
        ("--task=tise3d --surrogate=grid11", "grid11"),
        ("--task=tise3d --invariances=translate", "translate"),
        ("--task=tise2d --invariances=rotate,twist", "twist"),
        ("--task=tise2d --encoder=fourier", "fourier"),
        ("--task=tise2d --periodic", "periodic"),
        ("--task=phc_dos --surrogate=grid5", "grid5"),
        ("--task=phc_dos --label_transform=empty_lattice", "empty_lattice"),
        ("--task=phc_bands --label_transform=raw", "raw"),
        ("--task=tise2d --init_from=nowhere", "nowhere"),
        ("--flagfile=missing.flags", "missing.flags"),
        ("sweep --task=tise2d --label_counts=50,x", "label_counts"),
        ("sweep --task=tise2d --variant=invariances=scale", "scale"),
        ("predict --inputs=x.npy --outputs=y.npz", "--run_dir"),
        ("solve --task=tise2d --inputs=x.npz --outputs=x.npz", "replace"),
    ],
)
def test_invalid_flags_print_one_error_line_and_write_nothing(
    arguments, expected_text, run_failing_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert expected_text in run_failing_command(*arguments.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("task", "x", "expected_text"),
    [
        ("tise2d", np.ones((2, 16, 16)), "(2, 16, 16)"),
        (
            "tise2d",
            np.where(np.arange(3)[:, None, None] == 2, np.nan, np.ones((3, 32, 32))),
            "sample 2",
        ),
        ("tise2d", np.ones((2, 32, 31)), "(2, 32, 31)"),
        ("phc_bands", np.full((2, 32, 32), -1.5), "-1.5"),
    ],
)
def test_invalid_inputs_print_one_error_line(
    task, x, expected_text, tise2d_run, tmp_path, run_failing_command
):
    np.save(tmp_path / "x.npy", x)
    files = [f"--inputs={tmp_path / 'x.npy'}", f"--outputs={tmp_path / 'y.npz'}"]
    assert expected_text in run_failing_command("solve", f"--task={task}", *files)
    if task == "tise2d":
        assert expected_text in run_failing_command("predict", f"--run_dir={tise2d_run}", *files)
    assert not (tmp_path / "y.npz").exists()


def test_a_damaged_or_newer_run_prints_one_error_line(tise2d_run, tmp_path, run_failing_command):
    run = Path(shutil.copytree(tise2d_run, tmp_path / "run"))
    command = ["export", f"--run_dir={run}", f"--outputs={tmp_path / 'saved'}"]
    (run / "model.keras").write_bytes((run / "model.keras").read_bytes()[:5000])
    assert "model.keras" in run_failing_command(*command)
    (run / "result.json").write_text('{"format_version": 99}')
    assert "format 99" in run_failing_command(*command)


@pytest.mark.parametrize("task", PROBLEMS)
def test_solve_gives_the_labels_of_the_dataset(task, tmp_path):
    simulator = PROBLEMS[task].simulator
    example = SplitSpec(simulator.name, "dev", 1).example(simulator, 0)
    np.save(tmp_path / "x.npy", example["x"][None])
    files = [f"--inputs={tmp_path / 'x.npy'}", f"--outputs={tmp_path / 'y.npz'}"]
    assert main(["solve", f"--task={task}", *files]) == 0
    y = np.load(tmp_path / "y.npz")["y"]
    np.testing.assert_allclose(y, [example[PROBLEMS[task].label]], atol=1e-5)


@pytest.mark.parametrize(
    "case",
    [
        "phc_dos",
        "phc_dos --preset=accurate --method=tl_i",
        "phc_dos --head=retuned --method=tl_i",
        "phc_bands",
        "phc_bands --method=kernel",
    ],
)
def test_photonic_predictions_have_every_symmetry(case, tiny_flags, tmp_path, request):
    task, *case_flags = case.split()
    if not case_flags:  # A task draws the same figure under all settings.
        request.getfixturevalue("draw_figures")
    flags = ["--n_labels=9", "--n_surrogate=12", "--n_unlabelled=16", "--surrogate_steps=2"]
    flags += ["--pretrain_epochs=1", "--finetune_epochs=1", "--finetune_steps=3"]
    flags += [*case_flags, "--surrogate=circles", "--xla=off"]
    assert main([f"--task={task}", f"--run_dir={tmp_path}", *tiny_flags, *flags]) == 0
    assert case_flags or (tmp_path / "figures" / f"{PROBLEMS[task].figure}.png").exists()
    x = np.load(tmp_path / "labelled.npz")["x"][:3]
    model = sibcl_tf.load(tmp_path)
    y = model.predict_mean(x)
    index = 1 if "--method=kernel" in case_flags else 1.1  # a kernel is not scale-equivariant
    transformed = model.predict_mean(index**2 * np.roll(np.rot90(x, axes=(1, 2)), (3, 14), (1, 2)))
    if task == "phc_bands":
        assert not y[:, 0, 12, 12].any()
        np.testing.assert_allclose(y, y[:, :, ::-1, ::-1], atol=1e-6)
        y = np.rot90(y, axes=(2, 3)) / index
    np.testing.assert_allclose(transformed, y, atol=1e-5)


def test_the_band_diagram_of_a_prediction(tmp_path, capsys, run_failing_command):
    runs = Path(__file__).parent / "data" / "runs"
    files = [f"--inputs={runs}/1-phc_bands/labelled.npz", f"--outputs={tmp_path}/bands.npz"]
    assert main(["bands", f"--run_dir={runs}/1-phc_bands", *files]) == 0
    assert "Cell 0, TM, predicted" in capsys.readouterr().out and (tmp_path / "bands.png").exists()
    arrays = np.load(tmp_path / "bands.npz")
    assert arrays["k"][arrays["label_indices"]].tolist() == [[0, 0], [0.5, 0], [0.5, 0.5], [0, 0]]
    assert (arrays["y"].max(axis=2) <= arrays["edges"][..., 1] + 1e-12).all()
    assert "predicts no bands" in run_failing_command(
        "bands", f"--run_dir={runs}/1-phc_dos", *files
    )


def test_the_photonic_metrics():
    expected = np.zeros((1, 400))
    predicted = expected + np.where(np.arange(400) < 100, 7, 0.1 * EMPTY_LATTICE_DOS)
    assert dos_error(predicted, expected) == pytest.approx(0.1)
    assert dos_error(predicted, expected, first_point=0) > 0.5

    expected = empty_lattice_frequencies(6)[None]
    predicted = expected * np.array([1, 1, 1, 1, 1, 1.06])[:, None, None]
    predicted[0, 0, 12, 12] = 1e-3
    assert band_error(predicted, expected) == pytest.approx(0.06 * 625 / 3749)
    assert band_edge_error(predicted, expected) == pytest.approx(0.06 * 2 / 11)


def test_pinn_gives_ground_states(tmp_path, run_failing_command):
    np.save(tmp_path / "one.npy", np.zeros((32, 32)))
    files = [f"--inputs={tmp_path / 'one.npy'}", f"--outputs={tmp_path / 'y.npz'}"]
    assert "one potential or 32" in run_failing_command("pinn", *files)
    np.save(tmp_path / "x.npy", np.full((1, 32), 0.25))
    assert main(["pinn", f"--inputs={tmp_path / 'x.npy'}", f"--outputs={tmp_path / 'y.npz'}"]) == 0
    assert np.load(tmp_path / "y.npz")["y"] == pytest.approx([0.25 + np.pi**2 / 200], rel=0.01)


def test_a_task_takes_new_labels_from_a_file(tise2d_run, data_dir, tmp_path, run_failing_command):
    x, y = generate_test_set("tise2d")
    command = [f"--init_from={tise2d_run}", f"--data={tmp_path / 'new.npz'}"]
    command += [f"--run_dir={tmp_path / 'run'}", f"--data_dir={data_dir}", "--xla=off"]
    np.savez(tmp_path / "new.npz", x=x[:, :20], y=y)
    assert "(20, 32)" in run_failing_command(*command)
    np.savez(tmp_path / "new.npz", x=x, y=y)
    assert main(command) == 0
    result = load_result(tmp_path / "run")
    assert (result["task"], result["n_labels"], result["test_error"]) == ("tise2d", 60, None)
    assert result["validation_error"] < result["baselines"]["constant"] / 3


def test_with_plateau_decay_validation_selects_the_snapshot_and_the_epoch(tiny_flags, tmp_path):
    settings = ["--rate_decay=plateau", "--pretrain_epochs=1,4", "--finetune_epochs=30"]
    settings += ["--finetune_steps=1", "--finetune_rate=0.05", "--n_labels=20", "--method=tl"]
    settings += ["--xla=off"]
    assert main(["--task=tise2d", f"--run_dir={tmp_path}", *tiny_flags, *settings]) == 0
    log = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
    errors = [make_ndarray(e.tensor_proto) for e in log.Tensors("finetune/validation_error")]
    result, best = load_result(tmp_path), np.argmin(errors)
    assert len(errors) == 60 and best not in (29, 59)
    assert result["validation_error"] == pytest.approx(errors[best])
    assert result["pretraining_epochs"] == (1, 4)[best // 30]


def test_bands_writes_its_arrays_and_replaces_only_its_own_figure(
    tmp_path, run_failing_command, capsys
):
    np.save(tmp_path / "rod.npy", rod_cell(0.2, 12, 1))
    command = ["bands", f"--inputs={tmp_path / 'rod.npy'}", f"--outputs={tmp_path / 'b.npz'}"]
    assert main(command) == 0
    edges = np.load(tmp_path / "b.npz")["edges"][0]
    np.testing.assert_allclose([edges[0, 1], edges[1, 0]], [0.2826, 0.4193], rtol=0.01)
    assert "bands 1–2" in capsys.readouterr().out
    np.save(tmp_path / "rod.npy", np.ones((4, 4)))  # which is quickly solved
    assert main(command) == 0 and "no gap" in capsys.readouterr().out
    (tmp_path / "b.png").write_bytes(b"mine")
    assert "b.png" in run_failing_command(*command)
