import tensorflow_datasets as tfds

from sibcl_tf.problems.parts import DATASET_VERSIONS
from sibcl_tf.problems.phc import PHC_BANDS, PHC_DOS
from tfds_builders import simulated


class Phc(simulated.SimulatedBuilder):
    """Unit cells of 2D photonic crystals, with their TM bands and density of states."""

    VERSION = tfds.core.Version(DATASET_VERSIONS["phc"])  # set in sibcl_tf.problems.phc
    PROBLEMS = (PHC_DOS, PHC_BANDS)
