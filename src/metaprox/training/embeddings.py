"""Embedding each image of a pool once, however many episodes use it."""

import math

import torch
from torch import Tensor

from metaprox.data.source import Split, TaskSource
from metaprox.methods.base import EmbeddingMethod


class PoolEmbeddings:
    """Valid while the weights stay as they are. Rows are embedded when first asked for."""

    def __init__(self, method: EmbeddingMethod, source: TaskSource, split: Split, device: torch.device) -> None:
        self.method, self.source, self.split = method, source, split
        size = source.pool_size(split) or 0
        self.table = torch.empty(size, method.features, device=device)
        self.known = torch.zeros(size, dtype=torch.bool, device=device)
        # On a CPU, batches that fit its cache are the fastest.
        self.batch = max(1, (2**23 if device.type == "cuda" else 2**19) // math.prod(source.spec.input_shape))

    @torch.no_grad()
    def __getitem__(self, rows: Tensor) -> Tensor:
        missing = rows[~self.known[rows]].unique()
        for batch in missing.split(self.batch) if len(missing) else ():
            # One batch size for all, because kernels chosen by size round differently and scores must not vary.
            padded = batch[torch.arange(self.batch, device=batch.device) % len(batch)]
            self.table[batch] = self.method.embed(self.source.inputs(self.split, padded)[None])[0, : len(batch)]
        self.known[missing] = True
        return self.table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
