"""Embedding each image of a pool once, however many episodes use it."""

import math

import torch
from torch import Tensor

from metaprox.data.source import Split, TaskSource
from metaprox.methods.base import EmbeddingMethod


@torch.no_grad()
def embed_rows(method: EmbeddingMethod, source: TaskSource, split: Split, rows: Tensor) -> Tensor:
    """The embeddings (..., features) of rows (...) of the split's pool."""
    # On a CPU, batches that fit its cache are the fastest.
    batch = max(1, (2**23 if rows.is_cuda else 2**18) // math.prod(source.spec.input_shape))
    table = torch.empty(rows.numel(), method.features, device=rows.device)
    for some, place in zip(rows.flatten().split(batch), table.split(batch), strict=True):
        place.copy_(method.embed(source.inputs(split, some)[None])[0])
    return table.unflatten(0, rows.shape)
