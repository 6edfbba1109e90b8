"""Augmentation, each phase of training, and the input pipeline's share of a step."""

import tensorflow as tf
import torch
import torch_peer
from speed_of_solvers import new_inputs
from stages import make_stages, time_step
from timing import Peer, compared, duration, heading, row, seconds

from sibcl_tf.experiment import Experiment
from sibcl_tf.problems import PROBLEMS
from sibcl_tf.symmetry.group import build_group
from sibcl_tf.training.hardware import has_bfloat16, resolve_hardware_settings


def make_experiment(task, preset):
    return resolve_hardware_settings(Experiment.with_defaults(PROBLEMS[task], {"preset": preset}))


def pipeline_seconds(batches):
    """To draw and fetch a step's batch, with nothing else running."""

    @tf.function
    def drain(seed):
        epoch = iter(batches.make_epoch(seed))
        batch = batches.gather(next(epoch))
        for _ in tf.range(batches.steps - 1):
            batch = batches.gather(next(epoch))
        return batch

    return seconds(lambda: drain(tf.constant([1, 2], tf.int64))) / batches.steps


def phases():
    heading("Step, and the input pipeline's share", "Contrastive", "Surrogate", "Fine-tuning")
    for task, preset in [*((task, "quick") for task in PROBLEMS), ("phc_dos", "paper")]:
        cells = []
        for stage in make_stages(make_experiment(task, preset)):
            pipeline = pipeline_seconds(stage.batches)
            step = time_step(stage, 1 if preset == "paper" else 150)
            cells.append(f"{duration(step)}, {pipeline / step:.1%}")
        row(f"`{task}`, `{preset}`", *cells)


def compare_augmentation(count=384):
    experiment, cells = make_experiment("phc_dos", "paper"), new_inputs("phc_dos", count)
    layout = experiment.problem.layout
    group = build_group(experiment.invariances, (layout.x,), value_range=layout.value_range)
    augment = tf.function(lambda x: group.act(tf.random.uniform((count, group.size)), x))
    ours, theirs = tf.constant(cells), torch.as_tensor(cells)
    peer = Peer("float32", seconds(lambda: torch_peer.views(theirs), 201))
    compared(f"Augmenting {count} cells", seconds(lambda: augment(ours), 201), peer)


def thesis_network():
    heading("The thesis's DOS network, wall time", "Here", "PyTorch", "Ratio")
    experiment = make_experiment("phc_dos", "paper")
    config, (contrastive, surrogate, _) = experiment.config, make_stages(experiment)
    cells = new_inputs("phc_dos", config.contrastive_batch)
    compare_augmentation(2 * len(cells))

    # Without the hardware, bfloat16 is too slow for a whole batch, so a part is scaled up.
    part = 1 if has_bfloat16() else 24
    plain = seconds(torch_peer.contrastive_step(cells, config, autocast=False))
    autocast = seconds(torch_peer.contrastive_step(cells[::part], config, autocast=True), 1)
    peers = Peer("float32", plain), Peer("autocast", part * autocast)
    compared(f"Contrastive step of {len(cells)}", time_step(contrastive, 1), *peers)
    peer = Peer(
        "float32", seconds(torch_peer.surrogate_step(cells[: surrogate.batches.size], config))
    )
    compared(f"Surrogate step of {surrogate.batches.size}", time_step(surrogate, 1), peer)
