"""Images, with the values that their pixels store."""

import logging
from pathlib import Path

import numpy as np

from sibcl_tf.data.formats.catalog import FileFormatError, check_size


def load_image(path: Path) -> np.ndarray:
    from PIL import Image

    try:
        # For some of its other formats, Pillow runs a program.
        image = Image.open(path, formats=("PNG", "JPEG", "BMP"))
    except Image.DecompressionBombError as error:
        raise FileFormatError(f"is over the limit for an image: {error}") from error
    with image:
        if image.format == "PNG" and (count := getattr(image, "n_frames", 1)) > 1:
            raise FileFormatError(f"is an animation of {count} frames; save it as a TIFF stack")
        # Pillow has no mode for several 16-bit channels, and would drop each low byte.
        if image.mode in ("RGB", "RGBA") and (mode := str(image.tile[0].args)).endswith(";16B"):
            import imagecodecs

            # libpng appends an alpha channel if the file names a transparent colour.
            return imagecodecs.png_decode(path.read_bytes())[..., : mode.index(";")]
        # A palette's indices mean something else in each file.
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def load_tiff(path: Path) -> np.ndarray:
    """Raises the errors that tifffile only logs before it skips pages or pads them with zeros."""
    import tifffile

    def collect_error(record: logging.LogRecord) -> bool:
        errors.extend([record.getMessage()] if record.levelno >= logging.ERROR else [])
        return False

    errors: list[str] = []
    tifffile.logger().addFilter(collect_error)
    try:
        # With these three kinds of metadata, tifffile would open the other files that they name.
        with tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False) as file:
            if (count := len(file.series)) > 1:
                raise FileFormatError(f"holds {count} separate images; save them as one stack")
            check_size(file.series[0].nbytes)
            return file.series[0].asarray()
    finally:
        tifffile.logger().removeFilter(collect_error)
        if errors:
            raise ValueError(errors[0])
