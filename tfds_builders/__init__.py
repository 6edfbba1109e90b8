"""Importing this package registers the datasets `tise` and `phc` with TFDS."""

from tfds_builders.phc import phc_dataset_builder
from tfds_builders.tise import tise_dataset_builder

__all__ = ["phc_dataset_builder", "tise_dataset_builder"]
