"""Handwritten characters of 50 alphabets (Lake et al., 2015)."""

import hashlib
import zipfile
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch
from torch import Tensor

from metaprox.data.benchmarks.base import ImageBenchmark
from metaprox.data.benchmarks.downloads import Remote
from metaprox.data.images.classes import ImageClasses, Listing
from metaprox.data.images.files import image_files, subfolders
from metaprox.data.images.format import ImageFormat
from metaprox.data.source import Split
from metaprox.errors import MetaProxError

_ADDRESS = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
REMOTES = {
    "images_background": Remote(f"{_ADDRESS}/images_background.zip", "md5", "68d2efa1b9178cc56df9314c21c6e718"),
    "images_evaluation": Remote(f"{_ADDRESS}/images_evaluation.zip", "md5", "6b91aef0f799c5bb55b94e3f2daec811"),
}
VAL_ALPHABETS = {"Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)"}
FIRST_TEST_CHARACTER = "Gurmukhi/character42"
CHARACTERS = {"vinyals": (1028, 172, 423), "lake": (792, 172, 659), "random": (1100, 100, 423)}
DRAWINGS, TURNS = 20, 4


def vinyals_split(part: str, character: str) -> Split:
    """The split of "alphabet/characterNN". The test split is the alphabetical tail of `images_evaluation`."""
    if part == "images_evaluation" and character >= FIRST_TEST_CHARACTER:
        return "test"
    return "val" if character.partition("/")[0] in VAL_ALPHABETS else "train"


def lake_split(part: str, character: str) -> Split:
    """The test split is all of `images_evaluation`. Validation takes the same five background alphabets."""
    return "test" if part == "images_evaluation" else vinyals_split(part, character)


def random_splits(characters: list[str]) -> list[Split]:
    """The split of each, in the shares of Finn et al. (2017). Their names' hashes shuffle them alike everywhere."""
    order = sorted(characters, key=lambda name: hashlib.sha256(name.encode()).digest())
    train, val, _ = (len(order) * count // sum(CHARACTERS["random"]) for count in accumulate(CHARACTERS["random"]))
    places = {name: place for place, name in enumerate(order)}
    return ["train" if places[name] < train else "val" if places[name] < val else "test" for name in characters]


@dataclass(kw_only=True, eq=False)
class Omniglot(ImageBenchmark):
    """28x28 characters with ink at 1. Each rotation by 90 degrees is a class of its own.

    Args:
        augment: Shift training images by up to 2 pixels.
        download: Fetch the two archives if they are missing.
        split: That of Vinyals et al. (2016), Lake et al.'s own into background and evaluation alphabets, or a fixed
            random one of the characters, as in the papers of the MAML family.
    """

    augment: bool = False
    download: bool = False
    split: Literal["vinyals", "lake", "random"] = "vinyals"
    collection = "Omniglot"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split not in CHARACTERS:
            raise MetaProxError(f"--data.split must be vinyals, lake or random, not {self.split!r}.")

    @property
    def image_format(self) -> ImageFormat:
        # (x - 1) / -1 turns black on white into 1 on 0.
        return ImageFormat(size=28, mean=(1.0,), std=(-1.0,), shift=2, fill=255, flip=False, colour=0)

    def _published_images(self) -> tuple[int, int, int]:
        train, val, test = CHARACTERS[self.split]
        return DRAWINGS * train, DRAWINGS * val, DRAWINGS * test

    def tests_classes_of(self, trained: ImageClasses) -> bool:
        if not isinstance(trained, Omniglot) or trained.split == self.split:
            return False
        return (trained.split, self.split) != ("lake", "vinyals")  # background alphabets, then evaluation ones

    def protocol(self) -> dict[str, Any]:
        return super().protocol() | ({} if self.split == "vinyals" else {"split": self.split})

    def list_images(self, split: Split) -> Listing:
        folders = {
            f"{alphabet.name}/{character.name}": (part, character)
            for part in REMOTES
            for alphabet in subfolders(self._unpacked(part))
            for character in subfolders(alphabet)
        }
        if self.split == "random":
            homes = random_splits(list(folders))
        else:
            home_of = lake_split if self.split == "lake" else vinyals_split
            homes = [home_of(part, name) for name, (part, _) in folders.items()]
        return {name: image_files(folders[name][1]) for name, home in zip(folders, homes, strict=True) if home == split}

    def _unpacked(self, part: str) -> Path:
        root = Path(self.root).expanduser()
        folder = root / "omniglot" / part
        for candidate in (folder, root / "omniglot-py" / part):  # the second is torchvision's
            if candidate.is_dir():
                return candidate
        archive = folder.with_suffix(".zip")
        REMOTES[part].fetch(archive, self.download, alternative=f"folder {folder.absolute()}")
        try:
            with zipfile.ZipFile(archive) as packed, TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
                packed.extractall(scratch)
                Path(scratch, part).rename(folder)
        except (OSError, zipfile.BadZipFile) as error:
            if not folder.is_dir():  # else another process unpacked it first
                REMOTES[part].verify(archive)
                raise MetaProxError(f"Cannot unpack {archive} ({error}). Unpack it as {folder}.") from error
        return folder

    def classes(self, split: Split) -> dict[str, int]:
        upright = super().classes(split)
        return {f"{name}/rot{90 * turn:03}": size for turn in range(TURNS) for name, size in upright.items()}

    def pixels(self, split: Split, rows: Tensor) -> Tensor:
        stored = self.pool_size(split) // TURNS
        upright = super().pixels(split, rows % stored)
        places = torch.arange(upright.shape[1:].numel(), device=rows.device).view(upright.shape[1:])
        turned = torch.stack([places.rot90(turn) for turn in range(TURNS)]).flatten(1)
        return upright.flatten(1).gather(1, turned.index_select(0, rows // stored)).view(upright.shape)
