import tensorflow_datasets as tfds

from sibcl_tf.problems.parts import DATASET_VERSIONS
from sibcl_tf.problems.tise import TISE2D, TISE3D
from tfds_builders import simulated


class Tise(simulated.SimulatedBuilder):
    """Random potentials in a box, in 2D and 3D, with their ground-state energies."""

    VERSION = tfds.core.Version(DATASET_VERSIONS["tise"])  # set in sibcl_tf.problems.tise
    PROBLEMS = (TISE3D, TISE2D)
