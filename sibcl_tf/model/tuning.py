"""The tuning constants of fitting. A run records them in result.json, outside its identity.

A saved model does not read them: its forward pass uses module constants and stored arguments.
"""

import dataclasses

# The covariates of an interval's width, in the order of their coefficients. The first three
# belong to each value of the label, and the others to the sample.
COVARIATES = ("magnitude", "deviation", "curvature", "distance", "output_means", "descriptors")


@dataclasses.dataclass(frozen=True)
class KernelPrior:
    """The prior medians of the feature groups' total weight, for radial terms of amplitude 1."""

    radial: float  # in the squared distance
    linear: float  # in the linear term


@dataclasses.dataclass(frozen=True, kw_only=True)
class KernelConfig:
    """The Gaussian processes' priors, optimiser and variants."""

    prior: KernelPrior = KernelPrior(radial=0.5, linear=0.1)
    near_linear_prior: KernelPrior = KernelPrior(radial=0.02, linear=1)
    log_weight_std: float = 3  # of the log-normal prior on each weight and amplitude
    noise_median: float = 1e-3  # of the log-normal prior on the noise variance
    log_noise_std: float = 10  # of the same prior
    max_iterations: int = 60  # of L-BFGS, for each fold
    mode_count: int = 2**9  # of the input's spectrum
    fine_mode_count: int = 2**12  # the same for the variant `fine`
    texture_channel_count: int = 3  # the input channels that get texture features
    complexity_penalty: float = 1.15  # multiplies the error for each of `near linear` and `fine`
    # Added to the ratio of the errors within and between groups; lower ratios come from duplicates.
    min_within_group_ratio: float = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class TermWeights:
    """The prior median of each term's weight, summed over the parameters."""

    distance: float = 0.3
    wave_distance: float = 0.03
    modulation: float = 0.1
    linear: float = 0.3
    waves: float = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableConfig:
    """The priors, optimiser and mixing of the processes on a table. Priors are normal."""

    weight_medians: TermWeights = TermWeights()
    # The standard deviations of the parts of a log weight: its term's, its parameter's, its own.
    term_std: float = 2
    parameter_std: float = 2
    weight_std: float = 1.5
    decay_mean: float = 4  # harmonic k of a parameter has a weight proportional to k^−decay
    decay_std: float = 2
    power_std: float = 0.5  # of the Box-Cox exponent of a positive parameter
    exponential_std: float = 0.15  # of the rate of the exponential warp of any other
    max_label_exponent: float = 3  # of the Box-Cox transform of an output; the least is 0
    rough_start: float = 2  # of the product variant's distance terms, in prior deviations
    projection_std: float = 0.27  # of a projection's length, for each unit of its rank
    noise_median: float = 1e-3  # of the noise variance
    noise_std: float = 5  # of its logarithm
    shrinkage: float = 0.5  # an output's prior mean, as a fraction of the shared process's mode
    max_iterations: int = 60  # of L-BFGS
    tolerance: float = 0.2  # L-BFGS stops once the log density rises by less than this
    # A variant is validated if its loss, plus `projection_penalty` for each projection weight, is
    # within `loss_margin` of the least so far. It fails unless its error is below the others' too.
    projection_penalty: float = 1.5
    loss_margin: float = 3
    max_error_ratio: float = 0.95
    max_failures: int = 3  # beyond its successes, before it is no longer tried
    weight_power: float = 8  # a variant's weight is its validation error to minus this power
    min_weight: float = 0.05  # relative to the largest


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeConfig:
    """The boosted trees on a table."""

    tree_count: int = 200  # for each output and fold
    learning_rate: float = 0.1
    max_depth: int = 6  # n samples get the depth log₂(n) / 2
    split_count: int = 24  # the random splits tried for each level; at least one per parameter
    error_multiplier: float = 0.95  # since the model averages the forests of all folds
    pruning_ratio: float = 1.6  # of an output's error on the first fold, over the best learner's


@dataclasses.dataclass(frozen=True, kw_only=True)
class StackConfig:
    """How learners are pruned, corrected, validated and mixed."""

    mixing_steps: tuple[float, ...] = (0.1, 0.25, 0.5)  # the weights that a greedy step tries
    min_mixing_gain: float = 0.01  # the relative error reduction that a step needs
    max_member_error_ratio: float = 1.6  # over the best learner's, for one output of a table
    max_constant_error_ratio: float = 1.2  # likewise, for the mean label to join the stack
    # Validation measures single networks, but the model averages the networks of all folds.
    ensemble_error_multiplier: float = 0.85
    # A network is pruned above (pruning_ratio + pruning_margin / folds done) times the best error.
    pruning_ratio: float = 1.2
    pruning_margin: float = 0.7
    pretrained_rate_divisor: float = 3  # of `finetune_rate`, for a pre-trained network
    # Networks get diffusion features if those multiply the kernels' error by less than this.
    max_diffusion_error_ratio: float = 0.85
    # Limits a logarithm's bias correction, in squared median residuals. Log-normal noise needs 1.1.
    max_smearing: float = 3
    # A factor is ignored unless holding out its levels multiplies the error by this ratio.
    min_level_error_ratio: float = 1.3
    # A symmetry is contradicted if a t-test finds the error with it above `symmetry_error_ratio`
    # times the error without it plus `symmetry_error_margin` times a constant prediction's.
    symmetry_error_ratio: float = 1.1
    symmetry_error_margin: float = 0.01
    symmetry_significance: float = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True)
class IntervalConfig:
    """The model of the residuals' scale, and its conformal calibration."""

    fold_count: int = 10  # for the scale model and the neighbour distances
    covariates: tuple[str, ...] = COVARIATES  # the coefficients of any others are 0
    distance_prior_mean: float = 0.5  # of the log distance's coefficient; the others have 0
    coefficient_prior_std: float = 0.3  # of each coefficient but the descriptors'
    descriptor_prior_std: float = 0.6  # of all descriptors' coefficients together
    max_coefficient: float = 2  # in absolute value
    max_effective_values: float = 3  # a label counts as at most this many independent values
    min_shrinkage: float = 0  # cross-validation scales the coefficients by between this and 1
    # The quantiles of a long label's positions, by mean residual, that separate conformal factors.
    strata_quantiles: tuple[float, ...] = (0.25, 0.5, 0.75, 0.9)
    base_width_floor: float = 0.02  # added to each position's base half-width, times their mean
    output_feature_floor: float = 0.05  # the same for each position's mean output features
    # Of the log width in the log distance near the novelty threshold, where data are too sparse.
    edge_slope: float = 1.5
    # A logarithmic upper bound exceeds `y` by at most this multiple of `y` plus its mean.
    max_upper_ratio: float = 10
    level_quantile: float = 0.95  # above the coverage, since a level's residuals are dependent


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoveltyConfig:
    """The thresholds of `outside`."""

    min_descriptor_std: float = 0.01  # descriptors are logarithms, so a constant may vary by 1%
    ridge: float = 0.05  # added to the eigenvalues of the descriptors' correlation matrix
    false_positive_rate: float = 0.007  # of the distance threshold
    tail_fraction: float = 0.2  # of the distances, to which an exponential tail is fitted
    # A descriptor's limit is `tail_multiplier` times the mean excess of its `tail_count` extreme
    # values beyond the rest, and at least `min_margin` of its range beyond the most extreme.
    tail_count: int = 6
    tail_multiplier: float = 12
    min_margin: float = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningConfig:
    """All tuning constants of one run."""

    kernel: KernelConfig = KernelConfig()
    table: TableConfig = TableConfig()
    trees: TreeConfig = TreeConfig()
    stack: StackConfig = StackConfig()
    interval: IntervalConfig = IntervalConfig()
    novelty: NoveltyConfig = NoveltyConfig()


DEFAULT_TUNING = TuningConfig()
