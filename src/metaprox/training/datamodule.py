"""Dealing episodes to steps and ranks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from metaprox.data.source import EVALUATION_SEED, Split, TaskSource
from metaprox.episode import Episode
from metaprox.errors import MetaProxError


# These two are not dataclasses or tuples, which Lightning would walk tensor by tensor at every batch.
class Steps:
    """Consecutive optimiser steps, each a list of the batches whose gradients it accumulates."""

    def __init__(self, episodes: list[list[Episode]]) -> None:
        self.episodes = episodes


class Evaluation:
    def __init__(self, first_index: int, episode: Episode) -> None:
        self.first_index, self.episode = first_index, episode


@dataclass
class _TrainingEpisodes:
    """Step s trains on episodes s·T to (s + 1)·T − 1, and each rank takes one slice of them."""

    source: TaskSource
    seed: int
    rank: int
    ranks: int
    accumulate: int

    def __getitem__(self, steps: range) -> Episode:
        share = self.source.tasks_per_step // self.ranks
        firsts = np.asarray(steps)[:, None] * self.source.tasks_per_step + self.rank * share
        return self.source.draw("train", (firsts + np.arange(share)).ravel(), self.seed)

    def by_step(self, episode: Episode) -> Steps:
        batches = episode.split(self.source.tasks_per_step // (self.ranks * self.accumulate))
        return Steps([batches[start : start + self.accumulate] for start in range(0, len(batches), self.accumulate)])


@dataclass
class _EvaluationEpisodes:
    source: TaskSource
    split: Split
    batches: list[range]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Evaluation]:
        for indices in self.batches:
            yield Evaluation(indices.start, self.source.draw(self.split, np.asarray(indices), EVALUATION_SEED))


class EpisodeDataModule(LightningDataModule):
    """Serves a task source. One Lightning batch holds `stride` optimiser steps, to spread the Trainer's overhead."""

    trainer: Trainer

    def __init__(self, source: TaskSource, seed: int, stride: int, accumulate: int, evaluation_batch: int) -> None:
        super().__init__()
        self.source, self.seed, self.stride = source, seed, stride
        self.accumulate, self.evaluation_batch = accumulate, evaluation_batch

    def require_even_shares(self, ranks: int) -> None:
        if self.source.tasks_per_step % (ranks * self.accumulate):
            raise MetaProxError(
                f"--data.tasks_per_step is {self.source.tasks_per_step} over all ranks, which does not divide into "
                f"{ranks} rank(s) × {self.accumulate} accumulated batch(es)."
            )

    def train_dataloader(self) -> Any:
        return self._training_steps()

    def _training_steps(self) -> Iterator[Steps]:
        # A generator, so that it reads the step after a checkpoint has restored it.
        trainer = self.trainer
        episodes = _TrainingEpisodes(self.source, self.seed, trainer.global_rank, trainer.world_size, self.accumulate)
        starts = range(trainer.global_step, trainer.max_steps, self.stride)
        strides = (range(start, min(start + self.stride, trainer.max_steps)) for start in starts)
        drawn: Any = map(episodes.__getitem__, strides)
        if self.source.workers:
            drawn = DataLoader(episodes, batch_size=None, sampler=strides, num_workers=self.source.workers)  # type: ignore[arg-type]
        yield from map(episodes.by_step, drawn)

    def val_dataloader(self) -> Any:
        return self._evaluation("val", self.source.val_tasks)

    def test_dataloader(self) -> Any:
        return self._evaluation("test", self.source.test_tasks)

    def _evaluation(self, split: Split, tasks: int) -> _EvaluationEpisodes:
        size = self.evaluation_batch
        batches = [range(start, min(start + size, tasks)) for start in range(0, tasks, size)]
        # Whole batches are dealt, so rounding does not depend on the ranks. An idle rank would stall the others.
        ours = batches[self.trainer.global_rank :: self.trainer.world_size] or batches[:1]
        return _EvaluationEpisodes(self.source, split, ours)

    def transfer_batch_to_device(self, batch: Steps | Evaluation, device: torch.device, dataloader_idx: int) -> Any:
        if device.type == "cpu":
            return batch
        if isinstance(batch, Evaluation):
            return Evaluation(batch.first_index, batch.episode.to(device))
        return Steps([[episode.to(device) for episode in step] for step in batch.episodes])
