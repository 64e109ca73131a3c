"""Sources of tasks. Each one's fields are its `--data.*` options."""

from metaprox.data.imageclasses import ImageClasses
from metaprox.data.imagefiles import read_image
from metaprox.data.imageformat import ImageFormat
from metaprox.data.miniimagenet import MiniImageNet
from metaprox.data.omniglot import Omniglot
from metaprox.data.qmul import QMUL
from metaprox.data.sale import Sale
from metaprox.data.sine import Sine
from metaprox.data.source import EVALUATION_SEED, Split, TaskSource
from metaprox.data.usertasksets import TaskSetSource

__all__ = [
    "EVALUATION_SEED",
    "QMUL",
    "ImageClasses",
    "ImageFormat",
    "MiniImageNet",
    "Omniglot",
    "Sale",
    "Sine",
    "Split",
    "TaskSetSource",
    "TaskSource",
    "read_image",
]
