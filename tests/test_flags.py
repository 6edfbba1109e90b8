"""Which flags each command accepts and lists. The command functions are replaced by stubs."""

import re
import shlex
from pathlib import Path

import pytest

from sibcl_tf.cli.definitions import COMMANDS
from sibcl_tf.main import main

ROOT = Path(__file__).parents[1]
RUN = ROOT / "tests" / "data" / "runs" / "2-tise2d"
FILES = "--inputs=x.npy --outputs=y.npz"


@pytest.fixture
def calls(monkeypatch):
    """Return a list that receives the parsed flags of each command that is called."""
    recorded = []
    for name, command in COMMANDS.items():
        monkeypatch.setattr(f"sibcl_tf.cli.{command.module}.{name}", recorded.append)
    monkeypatch.chdir(ROOT)
    return recorded


def find_documented_command_lines():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("flags/*.flags")]:
        text = path.read_text(encoding="utf-8").replace("\\\n", "")
        for line in re.findall(r"^[ $#]*sibcl (.*)", text, re.MULTILINE):
            yield shlex.split(re.split(r" {3,}#| {4}| &", line)[0])


def test_documented_command_lines_are_accepted(calls):
    command_lines = list(find_documented_command_lines())
    assert [arguments for arguments in command_lines if main(arguments)] == []
    assert len(calls) == len(command_lines) > 25


@pytest.mark.parametrize("arguments", ["", "train", "sweep", "sweep --methods=sl --seeds=0,1"])
def test_run_flags_are_accepted(arguments, calls):
    assert main([*arguments.split(), f"--flagfile={RUN / 'run.flags'}"]) == 0
    assert calls[0].task == "tise2d"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"predict --run_dir=run {FILES} --method=sl", "`predict` does not use --method;"),
        (f"predict --run_dir=run {FILES} --nofield", "`predict` does not use --field;"),
        (f"solve --task=tise2d {FILES} --run_dir run", "`solve` does not use --run_dir;"),
        (f"solve --task=phc_bands {FILES} --polarization=tm", "does not use --polarization;"),
        (f"--run_dir=run {FILES}", "`train` does not use --inputs, --outputs;"),
        ("--flagfile=flags/fig5_2.flags", "`train` does not use --label_counts, --seeds"),
        ("campaign --data=d --budget=9 --outputs=y.npz --explore", "does not use --explore;"),
        ("--task=tise2d --keys=x:a", "`train` does not use --keys without --data."),
        ("sweep --flagfile=flags/fig5_2.flags --seed 3", "--seed together with --seeds."),
        ("sweep --methods=sl,tl --method=sl", "--method together with --methods."),
        ("sweep --label_counts=50 --n_labels=20", "--n_labels together with --label_counts."),
        ("export --run_dir=", "`export` needs --run_dir, --outputs."),
        (f"solve {FILES} --task=", "`solve` needs --task."),
    ],
)
def test_ignored_and_missing_flags_are_refused(arguments, expected, calls, run_failing_command):
    assert expected in run_failing_command(*arguments.split())
    assert not calls


def test_lattice_is_refused_for_a_task_that_is_not_photonic(run_failing_command, tmp_path):
    files = f"--inputs={RUN / 'labelled.npz'}", f"--outputs={tmp_path / 'y.npz'}"
    assert "--lattice applies only" in run_failing_command(
        "solve", "--task=tise2d", "--lattice=square", *files
    )


def get_help(capsys, *arguments):
    """Return the help text and the flags that it lists."""
    assert main(list(arguments)) == 0
    text = capsys.readouterr().out
    return text, re.findall(r"^  --(\w+) +\S", text, re.MULTILINE)


@pytest.mark.parametrize("name", COMMANDS)
def test_command_help_lists_only_its_flags(name, capsys):
    text, listed = get_help(capsys, name, "--help")
    assert text.startswith(f"Usage: sibcl {name} ")
    assert listed == [*COMMANDS[name].required, *COMMANDS[name].optional, "flagfile"]


def test_general_help_lists_the_commands_and_the_flags_of_train(capsys):
    text, listed = get_help(capsys, "--help")
    assert re.findall(r"^  (\w+) ", text, re.MULTILINE) == list(COMMANDS)
    assert listed == get_help(capsys, "-h", "train")[1]
