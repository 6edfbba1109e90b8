"""The learners that `--method=auto` tries, in this order."""

from sibcl_tf.learners.constant import fit_constant
from sibcl_tf.learners.kernels import fit_kernels
from sibcl_tf.learners.learner import Learner
from sibcl_tf.learners.network import fit_networks
from sibcl_tf.learners.trees import fit_trees
from sibcl_tf.problems.registry import Registry, register

LEARNERS: dict[str, Learner] = {
    "kernel": fit_kernels,
    "trees": fit_trees,
    "constant": fit_constant,
    "network": fit_networks,
}
# Task-specific learners, which run only if `--method` names them.
TASK_LEARNERS: Registry[Learner] = register("learner")
