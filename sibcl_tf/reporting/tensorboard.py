"""A run's TensorBoard log."""

import contextlib
import textwrap
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf


class TensorBoardWriter:
    def __init__(self, directory: Path):
        self._directory = directory
        with self._convert_errors():
            self._writer = tf.summary.create_file_writer(str(directory))

    def write_scalars(self, group: str, step: int, values: dict[str, float]) -> None:
        with self._use_writer(step):
            for name, value in values.items():
                tf.summary.scalar(f"{group}/{name}", value)

    def write_text(self, name: str, text: str) -> None:
        with self._use_writer():
            # TensorBoard renders Markdown, in which an indented block stays as it is written.
            tf.summary.text(name, textwrap.indent(text, "    "))

    def write_image(self, png: Path) -> None:
        with self._use_writer():
            tf.summary.image(png.stem, tf.io.decode_png(png.read_bytes())[None])

    def close(self) -> None:
        with self._convert_errors():
            self._writer.close()

    @contextlib.contextmanager
    def _use_writer(self, step: int = 0) -> Iterator[None]:
        with self._convert_errors(), self._writer.as_default(step):  # which flushes at its end
            yield

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise OSError(f"{self._directory} could not be written; is the disk full?") from error
