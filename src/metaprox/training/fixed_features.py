"""Training on the features of a frozen backbone: `--model.embed_once`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from metaprox.data import ImageClasses, TaskSource
from metaprox.episode import Episode
from metaprox.errors import MetaProxError
from metaprox.methods.base import EmbeddingMethod, Method
from metaprox.training.embeddings import is_backbone_alone, kept_features


def require_fixed_features(method: Method, source: TaskSource | None) -> tuple[EmbeddingMethod, ImageClasses]:
    """Refuse what `--model.embed_once` cannot serve."""
    if not isinstance(source, ImageClasses) or source.whole_class_batch:
        raise MetaProxError("--model.embed_once is for training on tasks of image classes. Set it to false.")
    if not (isinstance(method, EmbeddingMethod) and is_backbone_alone(method)):
        raise MetaProxError(f"{type(method).__name__} learns its features. Set --model.embed_once=false.")
    return method, source


def feature_gatherer(method: Method, source: TaskSource | None, device: torch.device) -> Callable[[Episode], Episode]:
    """What replaces a training episode's row numbers with the kept features of those images."""
    network, images = require_fixed_features(method, source)
    rows = torch.from_numpy(images.training_rows()).to(device)
    table = _as_evaluated(network, images, rows)

    def gather(episode: Episode) -> Episode:
        places = (torch.searchsorted(rows, x.contiguous()) for x in (episode.support_x, episode.query_x))
        support, queries = (table[place] for place in places)
        return episode._replace(support_x=support, query_x=queries, jitter=None)

    return gather


@contextmanager
def on_features(method: Any) -> Iterator[None]:
    """Meanwhile, the method takes features in the place of images."""
    method.takes_features = True
    try:
        yield
    finally:
        method.takes_features = False


def _as_evaluated(method: EmbeddingMethod, source: ImageClasses, rows: Tensor) -> Tensor:
    modes = {layer: layer.training for layer in method.modules()}
    try:
        return kept_features(method.eval(), source, "train", rows)
    finally:
        for layer, mode in modes.items():  # parents come first
            layer.train(mode)
