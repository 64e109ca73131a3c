"""Random numbers that depend only on a seed, a stream's name and an index."""

import hashlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function (Steele et al., 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def episode_keys(seed: int, stream: str, indices: NDArray[np.int64]) -> NDArray[np.uint64]:
    """One well-mixed 64-bit seed per index."""
    key = np.uint64(int.from_bytes(hashlib.blake2b(f"{seed}/{stream}".encode(), digest_size=8).digest()))
    return _mix(key + indices.astype(np.uint64) * _GOLDEN)


def uniforms(seed: int, stream: str, indices: NDArray[np.int64], count: int) -> NDArray[np.float64]:
    """(len(indices), count) draws from the open interval (0, 1). A row does not depend on the other indices.

    NumPy's generators would need a Python call per index for that, which costs more than a training step on Sine.
    """
    states = episode_keys(seed, stream, indices)[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN
    return ((_mix(states) >> np.uint64(12)).astype(np.float64) + 0.5) / 2.0**52


def integers(seed: int, stream: str, indices: NDArray[np.int64], below: int) -> NDArray[np.int64]:
    """One draw from range(below) per index."""
    return (uniforms(seed, stream, indices, 1)[:, 0] * below).astype(np.int64)


def permutations(seed: int, stream: str, indices: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """(len(indices), count), each row a random order of range(count)."""
    return uniforms(seed, stream, indices, count).argsort(axis=1)


def in_epochs(seed: int, indices: NDArray[np.int64], batch: int, rows: int) -> NDArray[np.int64]:
    """Batches (indices, batch) that deal out the rows without a repeat, and shuffle when too few are left."""
    epochs, places = np.divmod(indices, rows // batch)
    orders = [_shuffled(seed, int(epoch), rows) for epoch in epochs]
    return np.stack([order[place * batch :][:batch] for order, place in zip(orders, places, strict=True)])


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, rows: int) -> NDArray[np.int64]:
    return permutations(seed, "train/epoch", np.array([epoch]), rows)[0]
