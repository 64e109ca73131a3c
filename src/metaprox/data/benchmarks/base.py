"""What the benchmarks of image classes share."""

import os
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import ClassVar

from metaprox.data.images.cache import Listing
from metaprox.data.images.classes import ImageClasses
from metaprox.data.images.files import image_files, subfolders
from metaprox.data.listings import read_listing
from metaprox.data.source import SPLITS, Split
from metaprox.errors import MetaProxError


@dataclass(kw_only=True, eq=False)
class ImageBenchmark(ImageClasses):
    """A published split of the classes of a `collection`, with the published number of images in each part."""

    collection: ClassVar[str]
    _published: ClassVar[tuple[int, int, int]]

    def _published_images(self) -> tuple[int, int, int]:
        return self._published

    def _open_splits(self, splits: tuple[Split, ...], checked: tuple[Split, ...]) -> None:
        super()._open_splits(splits, checked)
        for first, second in combinations(self._pools, 2):
            if shared := self.classes(first).keys() & self.classes(second).keys():
                raise MetaProxError(
                    f"Class {min(shared)!r} is in both the {first} and the {second} split of {type(self).__name__} "
                    f"under {self.root}. The benchmark splits by class, not by image: use a copy with its own split."
                )
        published = sum(count for split, count in zip(SPLITS, self._published_images(), strict=True) if split in splits)
        self._expect(sum(len(pool.rows) for pool in self._pools.values()), published, "images")

    def tests_classes_of(self, trained: ImageClasses) -> bool:
        """Whether some test classes are training classes there. Any two benchmarks of one collection have such."""
        return type(trained) is not type(self) and getattr(trained, "collection", None) == self.collection

    def refuse_leak(self, trained: ImageClasses, run: object) -> None:
        """`run` names the weights, which were trained on `trained`."""
        if self.tests_classes_of(trained):
            raise MetaProxError(
                f"{run} trained on some of the classes of {self.collection} that this split tests. The score would not "
                "be for new classes, so take a run that was trained on this split."
            )


def listed_images(folder: Path, split: Split) -> Listing:
    """From `images/` and a CSV file for each split, or from a folder per split and class. Empty if there is neither."""
    for path in (folder / f"{split}.csv", folder / "split" / f"{split}.csv"):
        if path.is_file() and (folder / "images").is_dir():
            return read_split(path, folder / "images")
    for path in (folder / split, folder / split.replace("val", "validation")):
        if path.is_dir():
            return {label.name: image_files(label) for label in subfolders(path)}
    return {}


def read_split(path: Path, images: Path) -> Listing:
    """The classes that a `filename,label` file lists, sorted so that the order of its rows changes no episode."""
    classes: dict[str, list[str]] = {}
    prefix = f"{images}{os.sep}"
    for name, (label,) in sorted(read_listing(path, ["filename", "label"]).items()):
        classes.setdefault(label, []).append(prefix + name)
    if not classes:
        raise MetaProxError(f"{path} lists no images. Restore the original file.")
    return dict(sorted(classes.items()))
