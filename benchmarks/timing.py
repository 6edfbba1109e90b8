"""What the benchmarks share: a clock, a row of a table, and a file's test inputs."""

import statistics
import subprocess
import time
from typing import NamedTuple


def seconds(function, repeats=3, clock=time.perf_counter):
    """The median of `repeats` calls, after one that traces, compiles and fills caches."""
    function()
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return statistics.median(times)


def cpu_seconds_each(function, items):
    function(items[0])
    start = time.process_time()
    for item in items:
        function(item)
    return (time.process_time() - start) / len(items)


def command_seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def held_out_inputs(arrays):
    return {n: arrays[f"{n}_test"] for n in ("x", "x_params", "y_cheap") if f"{n}_test" in arrays}


def duration(time):
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (0, "µs")) if time >= pair[0])
    return f"{float(f'{time / (scale or 1e-6):.3g}'):g} {unit}"


class Peer(NamedTuple):
    name: str
    time: float


def heading(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def ratio(peer, time):
    value = peer.time / time
    return f"{float(f'{value:.3g}'):,.{0 if value >= 10 else 1}f}"


def compared(feature, time, *peers):
    row(
        feature,
        duration(time),
        "; ".join(f"{peer.name}, {duration(peer.time)}" for peer in peers),
        "; ".join(ratio(peer, time) for peer in peers),
    )
