"""From TFDS datasets and users' files to splits, and from splits to batches."""
