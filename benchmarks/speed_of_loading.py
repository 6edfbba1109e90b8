"""Times reading 10,000 sample files and a 200 MB table against each library's own plain loop."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from PIL import Image
from timing import Peer, compared, heading, seconds

from sibcl_tf.data.files import read_arrays

SAMPLES, GRID, TABLE_BYTES = 10_000, (64, 64), 200e6
# For each suffix: how to write a sample, the library's name, and how that reads one.
FORMATS = {
    "npy": (np.save, "np.load", np.load),
    "npz": (lambda path, x: np.savez(path, x=x, y=1.0), "np.load", lambda p: dict(np.load(p))["x"]),
    "png": (
        lambda path, x: Image.fromarray(x).save(path),
        "Pillow",
        lambda path: np.asarray(Image.open(path)),
    ),
    "tif": (tifffile.imwrite, "tifffile", tifffile.imread),
    "csv": (
        lambda path, x: np.savetxt(path, x / 256, "%g", ","),
        "pandas",
        lambda path: pd.read_csv(path, header=None).to_numpy(),
    ),
}


def cpu_seconds(function):
    return seconds(function, clock=time.process_time)


def ours(path, **keys):
    return cpu_seconds(lambda: read_arrays(path, ("x", "y"), ("x", "y"), keys))


def time_samples(folder, suffix, rng):
    write, library, read = FORMATS[suffix]
    names = [f"sample_{index}.{suffix}" for index in range(SAMPLES)]
    for name in names:
        write(folder / name, rng.integers(0, 256, GRID, np.uint8))
    if suffix != "npz":
        pd.DataFrame({"file": names, "y": 1.0}).to_csv(folder / "labels.csv", index=False)
    plain = cpu_seconds(lambda: np.stack([read(path) for path in sorted(folder.glob("sample_*"))]))
    compared(f"{SAMPLES:,} .{suffix} files", ours(folder), Peer(library, plain))


def time_table(path, columns, rng):
    values = rng.random((int(TABLE_BYTES / 11 / (columns + 1)), columns + 1))
    headings = ",".join([*(f"cell{index}" for index in range(columns)), "y"])
    np.savetxt(path, values, "%.8f", ",", header=headings, comments="")
    plain = Peer("pandas", cpu_seconds(lambda: pd.read_csv(path).to_numpy()))
    compared(f"200 MB table of {columns:,} columns", ours(path, x="cell*"), plain)


def main():
    rng = np.random.default_rng(0)
    heading("Data", "Time", "Plain loop", "Speed-up")
    for suffix in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            time_samples(Path(folder), suffix, rng)
    for columns in (16, 4096):
        with tempfile.TemporaryDirectory() as folder:
            time_table(Path(folder) / "table.csv", columns, rng)


if __name__ == "__main__":
    main()
