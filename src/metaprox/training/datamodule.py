"""Dealing a source's episodes to steps and ranks."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from metaprox.data import Sine
from metaprox.data.source import EVALUATION_SEED, Split, TaskSource
from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError
from metaprox.training import hardware

_NUMBERS_AT_ONCE = 2**22


class EpisodeDataModule(LightningDataModule):
    """Serves a task source. Training episodes are fresh at every step, and the others are always the same.

    Args:
        source: Such as `metaprox.data.Omniglot(ways=20)`. By default, Sine.
        seed: With the step, it decides the training episodes.
        steps_per_epoch: Optimiser steps in an epoch. With None there is one epoch, of `max_steps`.
        evaluation_batch: Tasks evaluated at once. By default, few enough for any method.
        prepared: Whether `source.prepare()` has been called.
    """

    def __init__(
        self,
        source: TaskSource | None = None,
        seed: int = 0,
        steps_per_epoch: int | None = 100,
        evaluation_batch: int | None = None,
        prepared: bool = False,
    ) -> None:
        super().__init__()
        self.source, self.seed, self.steps_per_epoch = source or Sine(), seed, steps_per_epoch
        self.evaluation_batch, self.prepared = evaluation_batch, prepared
        self._next_step = 0  # where no Trainer says

    def setup(self, stage: str | None = None) -> None:
        if not self.prepared:
            self.source.prepare()
            self.prepared = True

    @property
    def spec(self) -> TaskSpec:
        self.setup()
        return self.source.spec

    def _place(self) -> tuple[int, int]:
        """This rank, and how many there are."""
        if torch.distributed.is_available() and torch.distributed.is_initialized() and self.trainer is None:
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def train_dataloader(self) -> Any:
        """Batches are `Episode`s. Ranks and accumulated batches share a step's `tasks_per_step` tasks."""
        accumulate = self.trainer.accumulate_grad_batches if self.trainer else 1
        draws = TrainingDraws(self.source, self.seed, *self._place(), accumulate)
        if self.steps_per_epoch is None:
            return chain.from_iterable(self.steps(draws))
        return _Sized(lambda: chain.from_iterable(self.steps(draws)), self.steps_per_epoch * accumulate)

    def steps(self, draws: "TrainingDraws") -> Iterator[Iterator[Episode]]:
        """Each step's batches. A generator, so that it reads the step after a checkpoint has restored it."""
        trainer, source = self.trainer, self.source
        first = trainer.global_step if trainer else self._next_step
        most = trainer.max_steps if trainer and trainer.max_steps > 0 else sys.maxsize
        self._next_step = last = first + self.steps_per_epoch if self.steps_per_epoch else most
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        at_once = max(1, self._tasks_at_once(2**10) // source.tasks_per_step) if hardware.is_small(self.spec) else 1
        ranges = (range(start, min(start + at_once, last)) for start in range(first, last, at_once))
        drawn: Any = map(draws.__getitem__, ranges)
        if source.workers:
            drawn = DataLoader(draws, batch_size=None, sampler=ranges, num_workers=source.workers)  # type: ignore[arg-type]
        module = trainer and trainer.lightning_module
        gather = getattr(module, "gather_features", None) or partial(source.gather, "train")
        for episode in drawn:
            batches = (episode if device.type == "cpu" else episode.to(device)).split(draws.tasks_per_batch)
            for start in range(0, len(batches), draws.accumulate):
                yield map(gather, batches[start : start + draws.accumulate])

    def val_dataloader(self) -> Any:
        return self._evaluation("val", self.source.val_tasks) if self.source.val_tasks else []

    def test_dataloader(self) -> Any:
        return self._evaluation("test", self.source.test_tasks)

    def _tasks_at_once(self, most: int) -> int:
        inputs = self.spec.outputs * (self.source.shots + self.source.queries)
        return min(most, max(1, _NUMBERS_AT_ONCE // (inputs * math.prod(self.spec.input_shape))))

    def _evaluation(self, split: Split, tasks: int) -> "_Sized":
        small = hardware.is_small(self.spec)
        size, (rank, ranks) = self.evaluation_batch or self._tasks_at_once(250 if small else 8), self._place()
        batches = [np.arange(start, min(start + size, tasks)) for start in range(0, tasks, size)]
        # Whole batches are dealt, so rounding does not depend on the ranks. An idle rank would stall the others.
        ours, source = batches[rank::ranks] or batches[:1], self.source

        def draw(indices: Any) -> Evaluation:
            return Evaluation(source, split, tasks, int(indices[0]), source.draw(split, indices, EVALUATION_SEED))

        return _Sized(lambda: map(draw, ours), len(ours))


@dataclass
class TrainingDraws:
    """Step s trains on episodes s·T to (s + 1)·T − 1, and each rank takes one slice of them."""

    source: TaskSource
    seed: int
    rank: int
    ranks: int
    accumulate: int

    def __post_init__(self) -> None:
        self.tasks_per_batch, rest = divmod(self.source.tasks_per_step, self.ranks * self.accumulate)
        if rest:
            raise MetaProxError(
                f"--data.tasks_per_step is {self.source.tasks_per_step} over all ranks, which does not divide into "
                f"{self.ranks} rank(s) × {self.accumulate} accumulated batch(es)."
            )

    def __getitem__(self, steps: range) -> Episode:
        share = self.source.tasks_per_step // self.ranks
        firsts = np.asarray(steps)[:, None] * self.source.tasks_per_step + self.rank * share
        return self.source.draw("train", (firsts + np.arange(share)).ravel(), self.seed)


class Evaluation:
    """Some of a split's `tasks` as drawn, so that images can be embedded once. No tuple, which Lightning would walk."""

    def __init__(self, source: TaskSource, split: Split, tasks: int, first_index: int, episode: Episode) -> None:
        self.source, self.split, self.tasks, self.first_index, self.episode = source, split, tasks, first_index, episode

    def to(self, device: torch.device, **_: Any) -> "Evaluation":
        return Evaluation(self.source, self.split, self.tasks, self.first_index, self.episode.to(device))


class _Sized:
    def __init__(self, iterate: Any, length: int) -> None:
        self.iterate, self.length = iterate, length

    def __iter__(self) -> Iterator[Any]:
        return self.iterate()

    def __len__(self) -> int:
        return self.length
