"""N-way K-shot episodes from pools of labelled images."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metaprox.data.draws import in_epochs
from metaprox.data.groups import Groups, classification_episode, unbalanced_episode
from metaprox.data.images.cache import Listing, Pool, image_pool, joint_digest
from metaprox.data.images.format import ImageFormat, with_jitter
from metaprox.data.source import SPLITS, Split, TaskSource
from metaprox.data.tasksets import TaskSetGroups
from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError, check_positive

SAMPLERS = {"learn2learn": TaskSetGroups, "groups": Groups}


@dataclass(kw_only=True, eq=False)
class ImageClasses(TaskSource):
    """Classification among a few classes of a split. A subclass gives `list_images`, and may change `image_format`.

    Args:
        ways: Classes per task.
        train_ways: Classes per training task, if not as at test.
        train_shots: Support images per class in training, if not as at test.
        train_queries: Query images per class in training, if not as at test.
        train_images: If given, training tasks use only this many images of each class, or as many as one task takes.
            Pretraining uses them all.
        dirichlet: If given, the `ways` × `queries` queries of a validation or test task fall on its classes in shares
            drawn from a Dirichlet distribution of this concentration. The usual one is 2.
        augment: Augment training images.
        sampler: What draws the episodes: a learn2learn task set, or a vectorised draw that needs no extra library.
        whole_class_batch: If above 0, a training task is the next so many images of a shuffled epoch, labelled among
            all the training classes, with no support set. For pretraining a backbone.
    """

    tasks_per_step: int = 4
    ways: int = 5
    train_ways: int | None = None
    train_shots: int | None = None
    train_queries: int | None = None
    train_images: int | None = None
    dirichlet: float | None = None
    augment: bool = True
    sampler: Literal["learn2learn", "groups"] = "learn2learn"
    whole_class_batch: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(ways=2, train_ways=2, train_shots=1, train_queries=1, train_images=1, whole_class_batch=0)
        check_positive("data", dirichlet=self.dirichlet)
        if self.sampler not in SAMPLERS:
            raise MetaProxError(f"--data.sampler must be learn2learn or groups, not {self.sampler!r}.")

    @abstractmethod
    def list_images(self, split: Split) -> Listing:
        """Each class's name and files, in an order that is the same on every machine."""

    @property
    def image_format(self) -> ImageFormat:
        """Known without `prepare`, so that a trained model can read new images where the data set is absent."""
        return ImageFormat()

    def prepare(self) -> None:
        self._open_splits(SPLITS, checked=SPLITS if self.val_tasks else ("train", "test"))

    def _open_splits(self, splits: tuple[Split, ...], checked: tuple[Split, ...]) -> None:
        self._pools: dict[Split, Pool] = {}
        self._groups: dict[Split, Groups] = {}
        for split in splits:
            pool = self._open(split)
            if pool is None and split == "val" and not self.val_tasks:
                continue
            if pool is None:
                raise MetaProxError(f"The {split} split of {type(self).__name__} has no images. Check the data's path.")
            self._pools[split] = pool
            if split in checked:
                self._refuse_impossible(split)
            self._groups[split] = SAMPLERS[self.sampler](list(self.classes(split).values()))
        if self.train_images and "train" in self._groups:
            most = max(self.train_images, sum(self._task_size("train")[1:]))
            self._fewer = SAMPLERS[self.sampler](self._groups["train"].sizes.clip(max=most))

    def training_rows(self) -> NDArray[np.int64]:
        """The rows of the pool that training tasks draw from."""
        groups = self._groups["train"]
        used = self._fewer if self.train_images else groups
        return np.arange(used.total) + (groups.starts - used.starts).repeat(used.sizes)

    def _open(self, split: Split) -> Pool | None:
        listing = self.list_images(split)
        if not any(listing.values()):
            return None
        if empty := [name for name, files in listing.items() if not files]:
            raise MetaProxError(f"Class {empty[0]!r} of the {split} split has no images. Add some, or remove it.")
        return image_pool(f"{type(self).__name__.lower()}-{split}", listing, self.image_format)

    def classes(self, split: Split) -> dict[str, int]:
        """Each class's name and number of images, in the pool's order."""
        return self._pools[split].classes

    def _task_size(self, split: Split) -> tuple[int, int, int]:
        """The ways, the shots, and the most queries that one class can get."""
        if split != "train":
            return self.ways, self.shots, self.queries * (self.ways if self.dirichlet else 1)
        return self.train_ways or self.ways, self.train_shots or self.shots, self.train_queries or self.queries

    def _refuse_impossible(self, split: Split) -> None:
        def option(name: str) -> str:
            return f"--data.train_{name}" if split == "train" and getattr(self, f"train_{name}") else f"--data.{name}"

        classes = self.classes(split)
        if split == "train" and self.whole_class_batch:
            if self.whole_class_batch > (images := sum(classes.values())):
                raise MetaProxError(f"The train split has only {images} images. Lower --data.whole_class_batch.")
            return
        ways, shots, queries = self._task_size(split)
        if len(classes) < ways:
            raise MetaProxError(
                f"The {split} split has {len(classes)} classes, {ways - len(classes)} too few for {ways} ways. "
                f"Lower {option('ways')}."
            )
        name, size = min(classes.items(), key=lambda item: item[1])
        if size < shots + queries:
            why = " With --data.dirichlet, one class may get all the queries." * bool(
                self.dirichlet and split != "train"
            )
            raise MetaProxError(
                f"Class {name!r} of the {split} split has {size} images, {shots + queries - size} too few for "
                f"{shots} shots and {queries} queries. Lower {option('shots')} or {option('queries')}.{why}"
            )

    @property
    def spec(self) -> TaskSpec:
        train_classes = len(self._groups["train"].sizes) if "train" in self._groups else 0
        return TaskSpec("classification", self.image_format.shape, self.ways, train_classes)

    def fingerprint(self) -> str:
        return joint_digest(self._pools.values())

    def protocol(self) -> dict[str, Any]:
        unbalanced = {"dirichlet": float(self.dirichlet)} if self.dirichlet else {}
        return {**super().protocol(), **unbalanced, "sampler": self.sampler}

    def pool_size(self, split: Split) -> int:
        return self._groups[split].total

    def draw(self, split: Split, indices: NDArray[np.int64], seed: int) -> Episode:
        groups = self._groups[split]
        if split == "train" and self.whole_class_batch:
            rows = in_epochs(seed, indices, self.whole_class_batch, groups.total)
            x, y = torch.from_numpy(rows), torch.from_numpy(groups.group_of(rows))
            episode = Episode(x[:, :0], y[:, :0], x, y, len(groups.sizes))
        else:
            ways, shots, queries = self._task_size(split)
            if split == "train" and self.train_images:
                rows = self.training_rows()[self._fewer.draw(seed, split, indices, ways, shots + queries)]
            else:
                rows = groups.draw(seed, split, indices, ways, shots + queries)
            if self.dirichlet and split != "train":
                return unbalanced_episode(rows, shots, self.dirichlet, seed, split, indices)
            episode = classification_episode(rows, shots, seed, split, indices)
        return with_jitter(episode, seed, indices) if split == "train" and self.augment else episode

    def pixels(self, split: Split, rows: Tensor) -> Tensor:
        """uint8 (r, h, w, c) for rows (r,) of the pool."""
        return self._pools[split].take(rows)

    def inputs(self, split: Split, rows: Tensor, jitter: Tensor | None = None) -> Tensor:
        return self.image_format.inputs(self.pixels(split, rows), jitter)
