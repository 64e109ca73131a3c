"""Testing a run of images on a benchmark that it was not trained on."""

import json
import logging
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from metaprox.data.benchmarks.base import ImageBenchmark
from metaprox.data.images.cache import Chunks, Content, Listing, cached_pool
from metaprox.data.images.classes import ImageClasses
from metaprox.data.images.decoding import Source
from metaprox.data.images.features import BATCH
from metaprox.data.images.folder import ImageFolder
from metaprox.data.images.format import ImageFormat
from metaprox.data.source import Split, TaskSource
from metaprox.episode import TaskSpec
from metaprox.errors import MetaProxError

BENCHMARKS = {name.lower(): name for name in ("CIFARFS", "CUB", "FC100", "MiniImageNet", "Omniglot", "TieredImageNet")}


def as_data_option(overrides: list[str], trained: TaskSource, ways: int) -> list[str]:
    """`--benchmark=NAME` as a first option `--data` that names its class, and keeps the run's size of tasks."""
    names = [option.partition("=")[2] for option in overrides if option.partition("=")[0] == "--benchmark"]
    others = [option for option in overrides if option.partition("=")[0] != "--benchmark"]
    if not names:
        return overrides
    if not isinstance(trained, ImageClasses) or any(option.startswith("--data.path=") for option in others):
        raise MetaProxError("--benchmark is for a run that classifies images, and takes the place of --data.path.")
    if (name := names[-1].lower().replace("-", "")) not in BENCHMARKS:
        raise MetaProxError(f"There is no --benchmark {names[-1]!r}. The choices: {', '.join(BENCHMARKS)}.")
    if isinstance(trained, ImageBenchmark) and type(trained).__name__ == BENCHMARKS[name]:
        return others
    data = {"class_path": f"metaprox.data.{BENCHMARKS[name]}", "init_args": _task_options(trained) | {"ways": ways}}
    return [f"--data={json.dumps(data)}", *others]


def _task_options(source: ImageClasses) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in fields(ImageClasses)}


def benchmark_to_test(trained: ImageClasses, benchmark: ImageBenchmark) -> ImageClasses:
    """The prepared source of a test on `benchmark`, of a run that was trained on `trained`."""
    benchmark.refuse_leak(trained, "This run")
    source = benchmark if type(trained) is type(benchmark) else Visited(benchmark, trained)
    source.prepare()
    if isinstance(trained, ImageFolder):
        with suppress(MetaProxError):  # the run's own folder may be gone
            if shared := trained.divide(trained.path, quiet=True)["train"].keys() & source.classes("test").keys():
                logging.getLogger(__name__).warning(
                    f"{len(shared)} test class(es), such as {min(shared)!r}, are named as the run's training classes "
                    "are. If they are the same, the score is too high."
                )
    return source


class Visited(ImageClasses):
    """A benchmark's own test episodes, with the images prepared as a run's network takes them."""

    def __init__(self, benchmark: ImageBenchmark, trained: ImageClasses) -> None:
        super().__init__(**_task_options(benchmark))
        self.val_tasks = 0
        self._benchmark, self._format = benchmark, trained.image_format
        self._features = trained.frozen_features if isinstance(trained, ImageFolder) else None

    @property
    def image_format(self) -> ImageFormat:
        return self._format

    def prepare(self) -> None:
        self._benchmark._open_splits(("test",), checked=("test",))
        own, self._groups = self._benchmark._pools["test"], self._benchmark._groups
        network = self._features.weights_digest() if self._features else ""
        recipe = json.dumps([own.digest, asdict(self._format), network])
        self._pools = {"test": cached_pool("visited", [str(own.path)], lambda: self._converted(recipe), [recipe])}

    def _converted(self, recipe: str) -> Content:
        def chunks() -> Chunks:
            for rows in torch.arange(self.pool_size("test")).split(BATCH):
                images: list[Source] = [files[row] for row in rows] if files else self._stored(rows)
                if self._features:
                    yield self._features.compute(images).contiguous().numpy(), recipe.encode()
                else:
                    yield np.stack([self._format.read(image) for image in images]), recipe.encode()

        # Files may be larger than the benchmark's own size. Pickled images and Omniglot's turned classes have none.
        classes, listing = self._benchmark.classes("test"), self.list_images("test")
        files = [file for members in listing.values() for file in members] if list(listing) == list(classes) else []
        return classes, chunks()

    def _stored(self, rows: Tensor) -> list[Source]:
        return [Image.fromarray(pixels.squeeze(2).numpy()) for pixels in self._benchmark.pixels("test", rows)]

    def list_images(self, split: Split) -> Listing:
        return self._benchmark.list_images(split)

    @property
    def spec(self) -> TaskSpec:
        return replace(super().spec, input_shape=(self._features.count,)) if self._features else super().spec

    def protocol(self) -> dict[str, Any]:
        return self._benchmark.protocol()

    def inputs(self, split: Split, rows: Tensor, jitter: Tensor | None = None) -> Tensor:
        return self.pixels(split, rows) if self._features else super().inputs(split, rows, jitter)
