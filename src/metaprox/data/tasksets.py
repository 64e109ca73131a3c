"""Drawing episodes from learn2learn task sets. No other module imports learn2learn."""

import io
import random
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.utils.data import TensorDataset

from metaprox.data.draws import episode_keys
from metaprox.data.groups import Groups
from metaprox.errors import MetaProxError

INSTALL = (
    "pip install cython setuptools gym requests scipy && "
    "pip install --no-deps --no-build-isolation learn2learn==0.2.0 -C--global-option=build_ext"
)


def _import_learn2learn() -> Any:
    try:
        with redirect_stderr(io.StringIO()):  # gym prints a banner
            import learn2learn
    except ImportError as error:
        raise MetaProxError(
            f"learn2learn could not be imported ({error}). Either pass --data.sampler=groups, which draws the same "
            f"kind of episode without it, or install it (this needs a C compiler):\n  {INSTALL}"
        ) from error
    return learn2learn


@contextmanager
def _borrow_random() -> Iterator[None]:
    """learn2learn samples from the global `random`. Put it back as it was."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def load_task(taskset: Any, key: int) -> tuple[Tensor, Tensor]:
    """A fresh task that depends on `key` alone, whichever of the global generators its transforms use."""
    key %= 2**64
    numpy_state = np.random.get_state()
    with _borrow_random(), torch.random.fork_rng(devices=[]):
        random.seed(key)
        np.random.seed(divmod(key, 2**32))
        torch.default_generator.manual_seed(key)
        try:
            # Not taskset[i], which may be cached from an earlier draw.
            x, y = taskset.get_task(taskset.sample_task_description())
        finally:
            np.random.set_state(numpy_state)
    return x, y


class TaskSetGroups(Groups):
    """The same draw as `Groups`, made by a learn2learn task set over row numbers."""

    def __init__(self, sizes: ArrayLike) -> None:
        super().__init__(sizes)
        self._data = _import_learn2learn().data
        members = {group: range(start, start + self.sizes[group]) for group, start in enumerate(self.starts)}
        self._rows = self._data.MetaDataset(TensorDataset(torch.arange(self.total)), labels_to_indices=members)
        self._tasksets: dict[tuple[int, int], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sizes,)  # learn2learn's transforms do not survive pickling

    def _taskset(self, groups: int, rows: int) -> Any:
        if (groups, rows) not in self._tasksets:
            # Given the labels up front, it spends rows x labels steps on a filter that a first transform never uses.
            transform = self._data.transforms.FusedNWaysKShots(self._rows, n=groups, k=rows, filter_labels=[])
            transform.filter_labels = self._rows.labels
            self._tasksets[groups, rows] = self._data.Taskset(self._rows, [transform], num_tasks=-1)
        return self._tasksets[groups, rows]

    def draw(self, seed: int, stream: str, indices: NDArray[np.int64], groups: int, rows: int) -> NDArray[np.int64]:
        describe = self._taskset(groups, rows).sample_task_description
        drawn = []
        with _borrow_random():
            for key in episode_keys(seed, stream, indices).tolist():
                random.seed(key)
                drawn.append([sample.index for sample in describe()])
        return np.array(drawn, dtype=np.int64).reshape(len(indices), groups, rows)
