"""The learner `kernel`: the Gaussian processes that suit a problem's inputs."""

from sibcl_tf.learners.kernel.candidates import fit_shared_kernels
from sibcl_tf.learners.learner import Fit, TrainingContext
from sibcl_tf.learners.table.features import MAX_SEPARATE_VALUES
from sibcl_tf.learners.table.learner import fit_table
from sibcl_tf.problems.outputs import has_separate_outputs

MANY_PARAMETERS = 64  # above this count, one length scale for all of them may be better


def fit_kernels(context: TrainingContext, with_surrogate: bool = True) -> list[Fit]:
    """Fit the processes by output to a table, and the shared ones where they may add to those."""
    layout, fits = context.experiment.problem.layout, list[Fit]()
    has_low_fidelity = layout.cheap.size or (with_surrogate and context.source.can_pretrain())
    is_long = layout.cheap.size > MAX_SEPARATE_VALUES or not has_separate_outputs(
        context.labelled.y
    )
    with context.limit_threads():
        if layout.dim or (has_low_fidelity and is_long) or layout.n_params > MANY_PARAMETERS:
            fits += fit_shared_kernels(context, with_surrogate)
        if not layout.dim:
            fits += fit_table(context, with_surrogate)
    return fits
