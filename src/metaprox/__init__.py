"""Few-shot learning with a kernel learner around a learned prior."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaprox.inference.loading import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    if name == "load":  # on first use, because torch takes seconds to import
        from metaprox.inference.loading import load

        return load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
