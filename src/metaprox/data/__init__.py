"""Sources of tasks. Each one's fields are its `--data.*` options."""

from metaprox.data.sale import Sale
from metaprox.data.sine import Sine
from metaprox.data.source import EVALUATION_SEED, Split, TaskSource

__all__ = ["EVALUATION_SEED", "Sale", "Sine", "Split", "TaskSource"]
