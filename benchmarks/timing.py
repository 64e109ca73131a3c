"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """One piece of work, with the seconds that we and the peer took. `peer_s` is None where no peer ran."""

    work: str
    peer: str
    ours_s: float
    peer_s: float | None
    note: str = ""


def seconds_per_call(fn: Callable[[], object], seconds: float = 0.5, least_calls: int = 3) -> float:
    """The median time of `fn` after one warm-up call, over at least `least_calls` calls and about `seconds`."""
    fn()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least_calls or time.perf_counter() < deadline:
        start = time.perf_counter()
        fn()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
