"""The epoch loop of every phase. An epoch depends only on the weights and on its seed."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sibcl_tf.config import Config
from sibcl_tf.data.batches import Batches
from sibcl_tf.errors import InputError, NumericalError
from sibcl_tf.log import is_logging_to_stderr
from sibcl_tf.progress import progress_bar
from sibcl_tf.symmetry.symmetry import Tensor
from sibcl_tf.training.adam import FusedAdam
from sibcl_tf.training.checkpoints import Checkpoints, LoopState
from sibcl_tf.training.phases import Phase
from sibcl_tf.training.replicas import check_workers_match, get_replica_count, get_shard, is_chief

type MetricLogger = Callable[[str, int, dict[str, float]], None]  # (stage, epoch, metrics)
WARMUP_FRACTION = 0.05


@dataclasses.dataclass(frozen=True)
class TrainingLog:
    """The metric callback of a training, and the directory of its checkpoints."""

    log: MetricLogger = lambda stage, epoch, metrics: None  # noqa: E731
    checkpoint_directory: Path | None = None  # None disables checkpoints

    def create_child(self, name: str, first_epoch: int = 0) -> TrainingLog:
        """Return a log with checkpoints in subdirectory `name`, and epochs from `first_epoch`."""
        return TrainingLog(
            lambda stage, epoch, metrics: self.log(stage, first_epoch + epoch, metrics),
            self.checkpoint_directory and self.checkpoint_directory / name,
        )


class Stage:
    """A phase with its batches and its optimiser, at learning rate `rate` for `epochs` epochs."""

    def __init__(
        self, name: str, phase: Phase, batches: Batches, rate: float, epochs: int, config: Config
    ):
        if batches.size < get_replica_count():
            raise InputError(
                f"A {name} batch of {batches.size} is smaller than the number of devices, "
                f"{get_replica_count()}."
            )
        self.name, self.phase, self.batches, self.epoch = name, phase, batches, 0
        self._fold_round = 0
        self._seed, schedule = config.seed, rate
        if config.rate_decay == "cosine":
            steps = epochs * batches.steps
            warmup = int(WARMUP_FRACTION * steps)
            schedule = keras.optimizers.schedules.CosineDecay(
                0.0, steps - warmup, warmup_target=rate, warmup_steps=warmup
            )
        phase.compile(optimizer=FusedAdam(schedule), jit_compile=False)
        phase.optimizer.build(phase.get_trainable_variables())
        self._initial_optimizer_state = [variable.numpy() for variable in phase.optimizer.variables]
        self._step: Callable[[Any], None] = self._train_step
        if config.xla == "on":
            self._step = tf.function(self._train_step, jit_compile=True, autograph=False)
        self._run_steps = tf.function(self._train_steps, autograph=False)

    @property
    def variables(self) -> list[keras.Variable]:
        """The weights, the random states of layers such as dropout, and the optimiser's state."""
        variables = self.phase.weights + self.phase.variables + self.phase.optimizer.variables
        return list({id(variable): variable for variable in variables}.values())

    def restart(self, fold_round: int = 0) -> None:
        """Reset the epoch and the optimiser, and select the batches of `fold_round`."""
        self.epoch, self._fold_round = 0, fold_round
        self.phase.optimizer.set_weights(self._initial_optimizer_state)

    def get_seed(self) -> Tensor:
        """Return the seed of the next epoch's batches."""
        spawn_key = zlib.crc32(self.name.encode()), self.epoch, self._fold_round
        entropy = np.random.SeedSequence([self._seed, *spawn_key])
        return tf.constant(entropy.generate_state(2), tf.int64)

    def run_epoch(self) -> dict[str, float]:
        for tracker in self.phase.trackers.values():
            tracker.reset_state()
        self._run_steps(self.get_seed(), tf.constant(self._fold_round))
        self.epoch += 1
        metrics = {name: float(tracker.result()) for name, tracker in self.phase.trackers.items()}
        if not math.isfinite(metrics["loss"]):
            raise NumericalError(
                f"The {self.name} loss is {metrics['loss']} in epoch {self.epoch}; "
                "try a lower learning rate."
            )
        return metrics

    def _train_steps(self, seed: Tensor, fold_round: Tensor) -> None:
        # The whole epoch is one graph: a compact network's step is shorter than a call from Python.
        epoch = iter(self.batches.make_epoch(seed, fold_round))

        def step(count: Tensor) -> list[Tensor]:
            strategy = tf.distribute.get_strategy()
            strategy.run(lambda draws: self._step(self.batches.gather(draws)), (next(epoch),))
            return [count + 1]

        tf.while_loop(lambda count: count < self.batches.steps, step, [0], parallel_iterations=1)

    def _train_step(self, batch: Any) -> None:
        self.phase.train_step(self.batches.augment(batch, get_shard()))


def run_epochs(
    title: str, epoch_schedule: Sequence[Stage], training_log: TrainingLog, loop_state: LoopState
) -> Iterator[Stage]:
    """Run one epoch of each stage in `epoch_schedule`, and yield the stage after it.

    Epochs up to the newest checkpoint are skipped, so the caller must keep what it derives from
    them in `loop_state`, which is checkpointed too.
    """
    variables = {id(v): v for stage in dict.fromkeys(epoch_schedule) for v in stage.variables}
    directory, total = training_log.checkpoint_directory, len(epoch_schedule)
    checkpoints = Checkpoints(directory, list(variables.values()), loop_state)
    restored_count = checkpoints.restore()
    if not check_workers_match(restored_count):
        raise InputError(f"The workers restored different checkpoints; all must share {directory}.")
    for stage in epoch_schedule[:restored_count]:
        stage.epoch += 1
    remaining, is_silent = epoch_schedule[restored_count:], not is_logging_to_stderr()
    with progress_bar(remaining, title, total, "epoch", restored_count, is_silent) as progress:
        for epoch_count, stage in enumerate(progress, restored_count + 1):
            metrics = stage.run_epoch()
            training_log.log(stage.name, stage.epoch, metrics)
            progress.set_postfix_str(f"{stage.name} loss {metrics['loss']:.3g}", refresh=False)
            yield stage
            if directory and is_chief():
                checkpoints.save(epoch_count, force=epoch_count == total)
