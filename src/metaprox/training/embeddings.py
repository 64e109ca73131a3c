"""Embedding each image of a pool once, however many episodes, methods and commands use it."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from metaprox.data import ImageClasses
from metaprox.data.images.cache import cache_folder
from metaprox.data.images.store import key_of, progress
from metaprox.data.source import Split, TaskSource
from metaprox.errors import MetaProxError
from metaprox.methods.base import EmbeddingMethod
from metaprox.runs.tensor_files import load_tensors, save_tensors
from metaprox.training.hardware import true_float32


def _in_batches(
    method: EmbeddingMethod, embed: Callable[[Tensor], Tensor], source: TaskSource, split: Split, rows: Tensor
) -> Iterator[tuple[slice, Tensor]]:
    # On a CPU, batches that fit its cache are the fastest, unless the weights do not fit it either.
    is_large = sum(weight.numel() for weight in method.backbone.parameters()) > 2**23
    batch = max(1, (2**23 if rows.is_cuda else 2**20 if is_large else 2**18) // math.prod(source.spec.input_shape))
    for start in range(0, len(rows), batch):
        places = slice(start, start + batch)
        yield places, embed(source.inputs(split, rows[places])[None])[0]


@torch.no_grad()
def embed_rows(method: EmbeddingMethod, source: TaskSource, split: Split, rows: Tensor) -> Tensor:
    """The embeddings (..., features) of rows (...) of the split's pool."""
    if method.takes_features:
        used, order = rows.unique(return_inverse=True)
        return method.embed(kept_features(method, cast(ImageClasses, source), split, used)[None])[0, order]
    table = torch.empty(rows.numel(), method.features, device=rows.device)
    for places, z in _in_batches(method, method.embed, source, split, rows.flatten()):
        table[places] = z
    return table.unflatten(0, rows.shape)


@torch.no_grad()
def kept_features(network: EmbeddingMethod, source: ImageClasses, split: Split, rows: Tensor) -> Tensor:
    """The network's features (r, features) of distinct rows (r,) of the split's pool.

    They are kept in the cache folder, also when the work is interrupted.
    """
    extract = true_float32(rows.device)(network.extract)
    weights = hashlib.sha256()
    for weight in (network.backbone if is_backbone_alone(network) else network).state_dict().values():
        weights.update(weight.numpy(force=True).tobytes())
    images = source.fingerprint(), split, asdict(source.image_format)
    key = key_of(weights.hexdigest(), repr(network.backbone), network.mirror, *images)
    file = cache_folder() / "features" / f"{key.hex()[:32]}.pt"
    known, table = rows[:0], torch.empty(0, network.features, device=rows.device)
    with suppress(OSError, MetaProxError, RuntimeError):  # absent or damaged
        kept = {name: part.to(rows.device) for name, part in load_tensors(file).items()}
        # No key can tell whether the backbone's code has changed, so one image is embedded again.
        again = extract(source.inputs(split, kept["rows"][:1])[None])[0]
        if (again - kept["features"][:1]).norm() <= 1e-3 * again.norm():
            known, table = kept["rows"], kept["features"]
    if len(missing := rows[~torch.isin(rows, known)]):
        done, known, table = len(known), torch.cat([known, missing]), pad(table, (0, 0, 0, len(missing)))
        try:
            with progress(f"Embedding the {split} split", len(missing), "image") as bar:
                for _, z in _in_batches(network, extract, source, split, missing):
                    table[done : done + len(z)] = z
                    done += len(z)
                    bar.update(len(z))
        finally:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            save_tensors({"rows": known[:done].cpu(), "features": table[:done].cpu()}, file)
    ordered, order = known.sort()
    return table[order[torch.searchsorted(ordered, rows)]]


def is_backbone_alone(method: EmbeddingMethod) -> bool:
    """Whether nothing else has a part in the features."""
    return type(method).describe is EmbeddingMethod.describe
