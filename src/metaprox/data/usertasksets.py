"""Training on a learn2learn task set of your own."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metaprox.data.draws import episode_keys
from metaprox.data.groups import Groups, classification_episode
from metaprox.data.source import SPLITS, Split, TaskSource
from metaprox.data.tasksets import load_task
from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError


@dataclass(kw_only=True, eq=False)
class TaskSetSource(TaskSource):
    """Classification tasks from learn2learn. A subclass gives `taskset`.

    Args:
        ways: Classes per task.
    """

    tasks_per_step: int = 4
    ways: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(ways=2)

    @abstractmethod
    def taskset(self, split: Split) -> Any:
        """A learn2learn `Taskset` whose tasks are (inputs, labels): `ways` classes of `shots + queries` samples."""

    def prepare(self) -> None:
        self._tasksets = {split: self.taskset(split) for split in SPLITS if split != "val" or self.val_tasks}
        self._examples = [self._load(split, 0) for split in self._tasksets]

    def _load(self, split: Split, key: int) -> Tensor:
        """One task's inputs, class after class."""
        x, y = load_task(self._tasksets[split], key)
        if (counts := y.unique(return_counts=True)[1].tolist()) != [self._points] * self.ways:
            raise MetaProxError(
                f"The {split} task set gave classes of {counts} samples. It must give {self.ways} classes (ways) of "
                f"{self._points} samples (shots + queries)."
            )
        return x[y.argsort(stable=True)].float()

    @property
    def spec(self) -> TaskSpec:
        return TaskSpec("classification", tuple(self._examples[0].shape[1:]), self.ways)

    def fingerprint(self) -> str:
        """Of one test task only: a task set does not say where its data lies."""
        return hashlib.sha256(self._examples[-1].numpy().tobytes()).hexdigest()[:16]

    def draw(self, split: Split, indices: NDArray[np.int64], seed: int) -> Episode:
        """Each input is its task's key and its place in the task. Hundreds of loaded tasks might not fit in memory."""
        places = Groups([self._points] * self.ways).draw(seed, split, indices, self.ways, self._points)
        episode = classification_episode(places, self.shots, seed, split, indices)
        keys = torch.from_numpy(episode_keys(seed, split, indices).view(np.int64))[:, None]
        support, query = (torch.stack([keys.expand_as(x), x], dim=2) for x in (episode.support_x, episode.query_x))
        return episode._replace(support_x=support, query_x=query)

    def gather(self, split: Split, episode: Episode) -> Episode:
        tasks = torch.cat([episode.support_x, episode.query_x], dim=1).cpu()
        inputs = torch.stack([self._load(split, int(task[0, 0]))[task[:, 1]] for task in tasks])
        support, query = inputs.to(episode.query_y.device).tensor_split([episode.support_x.shape[1]], dim=1)
        return episode._replace(support_x=support, query_x=query)
