"""Prediction intervals by split conformal calibration: a quantile of the errors on meta-validation tasks."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from metaprox.data.sale import HISTORY, WEEKS, Sale
from metaprox.data.sine import Sine
from metaprox.data.source import Split, TaskSource
from metaprox.inference.episodes import episodes
from metaprox.methods.base import Method

LEVEL = 0.9
_SHOTS = (0, 1, 2, 3, 5, 8, 13, 20, 32)


@dataclass
class Intervals:
    """The half-width, in the units of the method's labels, at each of some support sizes."""

    shots: list[int]
    half_widths: list[float]

    def half_width(self, shots: ArrayLike) -> NDArray[np.float64]:
        """Interpolated between the sizes. A larger support set gets the last width, and a smaller one NaN."""
        return np.interp(np.asarray(shots), self.shots, self.half_widths, left=np.nan)


def calibrate(source: TaskSource, method: Method) -> Intervals:
    shots = sorted({source.shots, *_other_shots(source)})
    return Intervals(shots, [float(np.quantile(errors(source, method, "val", size), LEVEL)) for size in shots])


def coverage(intervals: Intervals, source: TaskSource, method: Method, shots: int) -> float:
    """The share of test queries that lie in their interval."""
    return float((errors(source, method, "test", shots) <= intervals.half_width(shots)).mean())


@torch.no_grad()
def errors(source: TaskSource, method: Method, split: Split, shots: int) -> NDArray[np.float32]:
    """The absolute error at each query of the split's episodes, given `shots` support points."""
    source = copy.copy(source)
    source.shots = shots
    if isinstance(source, Sale):
        source.queries = min(source.queries or 1, WEEKS - HISTORY - shots)
    device, found = next(method.parameters()).device, []
    for episode in episodes(source, split, source.val_tasks if split == "val" else source.test_tasks):
        support_x, support_y, query_x, query_y = episode.to(device)[:4]
        found.append((method(support_x, support_y, query_x)[..., 0] - query_y).abs().flatten())
    return torch.cat(found).numpy(force=True)


def _other_shots(source: TaskSource) -> list[int]:
    """The support sizes that the source is known to serve beside its own."""
    if most_shots := getattr(source, "most_shots", None):
        return [shots for shots in _SHOTS if shots <= most_shots("val")]
    return list(_SHOTS) if isinstance(source, Sine | Sale) else []
