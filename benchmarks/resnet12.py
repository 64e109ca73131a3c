"""ResNet-12 training on mini-ImageNet, loading and augmentation included."""

from collections.abc import Iterator
from pathlib import Path

from conv4 import side_by_side
from processes import DEVICE
from timing import Row


def compare(root: Path) -> Iterator[Row]:
    if DEVICE == "cuda":
        return side_by_side(root, "resnet12", ["learn2learn"], 20, 60, [[], ["--model.compile=true"]])
    return side_by_side(root, "resnet12", ["learn2learn"], 1, 2, [[]])
