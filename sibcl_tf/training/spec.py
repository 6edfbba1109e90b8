"""The resolved parts of an experiment that pre-training and fine-tuning share."""

import dataclasses
from typing import Self

from sibcl_tf.config import Config
from sibcl_tf.experiment import Experiment
from sibcl_tf.model.preprocessing import Preprocessor
from sibcl_tf.networks.transforms import LABEL_TRANSFORMS
from sibcl_tf.problems.problem import Problem
from sibcl_tf.symmetry.group import Group, build_group
from sibcl_tf.training.recipes import RECIPES


@dataclasses.dataclass(frozen=True)
class TrainingSpec:
    config: Config
    group: Group  # augments the preprocessed samples
    averaged_invariances: str  # the invariances that a prediction is averaged over
    problem: Problem
    projector_width: int

    @classmethod
    def of(cls, experiment: Experiment, preprocessor: Preprocessor) -> Self:
        problem, config, layout = experiment.problem, experiment.config, experiment.problem.layout
        declared = experiment.invariances if RECIPES[config.method].symmetric else ()
        augmented = tuple(i for i in declared if i.kind not in experiment.built_in)
        label, transform = layout.y, LABEL_TRANSFORMS.get(config.label_transform)
        if transform and transform.removes_scale:
            label = dataclasses.replace(label, scale_power=0)
        grid = dataclasses.replace(preprocessor.grid, scale_power=layout.x.scale_power)
        # Every element that a prediction is averaged over must also occur in training.
        array_types, closed = (grid, preprocessor.values, label), config.average_orbit
        return cls(
            config,
            build_group(augmented, array_types, closed, layout.value_range, config.xla == "on"),
            ",".join(map(str, augmented if config.average_orbit else ())) or "none",
            problem,
            experiment.architecture.projector_width or config.width,
        )
