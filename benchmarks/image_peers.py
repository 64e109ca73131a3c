"""ProtoNet on 5-way 1-shot mini-ImageNet in learn2learn and in easyfsl, written as their examples write it.

Both get the decoded images in memory, and the faster of loading in the training process and in workers.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import learn2learn
import torch
import torch.nn.functional as F
from processes import DEVICE, clock
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Sampler
from torchvision import transforms

from metaprox.data import MiniImageNet
from metaprox.data.source import Split
from metaprox.methods.protonet import ProtoNet
from metaprox.nn.backbones import Conv4, ResNet12

WAYS, SHOTS, QUERIES = 5, 1, 15
WORKERS = (0, min(os.cpu_count() or 1, 12))
Task = tuple[Tensor, Tensor, Tensor, Tensor]


class Images(Dataset):
    def __init__(self, source: MiniImageNet, split: Split) -> None:
        self.pixels = source.pixels(split, torch.arange(source.pool_size(split))).numpy()
        self.labels = [label for label, size in enumerate(source.classes(split).values()) for _ in range(size)]
        steps = [transforms.ToTensor(), transforms.Normalize(source.image_format.mean, source.image_format.std)]
        if split == "train":
            crop, colour = transforms.RandomCrop(84, padding=8), transforms.ColorJitter(0.4, 0.4, 0.4)
            steps = [transforms.ToPILImage(), crop, colour, transforms.RandomHorizontalFlip(), *steps]
        self.transform = transforms.Compose(steps)
        self.labels_to_indices: dict[int, list[int]] = {}
        for index, label in enumerate(self.labels):
            self.labels_to_indices.setdefault(label, []).append(index)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(self.pixels[index]), self.labels[index]

    def get_labels(self) -> list[int]:
        return self.labels


def _loader(dataset: Any, workers: int, **options: Any) -> DataLoader:
    context = "fork" if workers else None
    return DataLoader(
        dataset, num_workers=workers, pin_memory=DEVICE == "cuda", multiprocessing_context=context, **options
    )


class Learn2learn(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        z = self.backbone(torch.cat([support_x, query_x]))
        classifier = learn2learn.nn.PrototypicalClassifier(z[: len(support_x)], support_y)
        return classifier(z[len(support_x) :])

    @staticmethod
    def tasks(images: Images, workers: int) -> Iterator[Task]:
        data = learn2learn.data
        dataset, steps = data.MetaDataset(images, labels_to_indices=images.labels_to_indices), data.transforms
        draw = steps.FusedNWaysKShots(dataset, WAYS, SHOTS + QUERIES)
        load = [steps.LoadData(dataset), steps.RemapLabels(dataset), steps.ConsecutiveLabels(dataset)]
        for x, y in _loader(
            data.Taskset(dataset, [draw, *load], num_tasks=20_000), workers, batch_size=None, shuffle=True
        ):
            support, query = data.partition_task(x.to(DEVICE), y.to(DEVICE), shots=SHOTS)
            yield *support, *query


class Easyfsl(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        from easyfsl.methods import PrototypicalNetworks

        super().__init__()
        self.classifier = PrototypicalNetworks(backbone)

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        self.classifier.process_support_set(support_x, support_y)
        return self.classifier(query_x)

    @staticmethod
    def tasks(images: Images, workers: int) -> Iterator[Task]:
        from easyfsl.samplers import TaskSampler

        Sampler.__init__ = lambda self, data_source=None: None  # easyfsl passes an argument that torch has dropped
        sampler = TaskSampler(images, n_way=WAYS, n_shot=SHOTS, n_query=QUERIES, n_tasks=20_000)
        for *task, _ in _loader(images, workers, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn):
            yield tuple(part.to(DEVICE) for part in task)


PEERS = {"learn2learn": Learn2learn, "easyfsl": Easyfsl}


def _prepare(root: Path, peer: str, backbone: str, split: Split) -> tuple[nn.Module, Images]:
    source = MiniImageNet(root=str(root), shots=SHOTS, sampler="groups")
    source.prepare()
    models = learn2learn.vision.models
    theirs = models.CNN4Backbone(64) if backbone == "conv4" else models.ResNet12Backbone(avg_pool=False)
    model, images = PEERS[peer](theirs).to(DEVICE), Images(source, split)
    ours = ProtoNet((Conv4 if backbone == "conv4" else ResNet12)(source.spec.input_shape), source.spec).to(DEVICE)
    _require_same_answer(ours, model, next(model.tasks(images, 0)))
    return model, images


@torch.no_grad()
def _require_same_answer(ours: ProtoNet, peer: nn.Module, task: Task) -> None:
    for kind in (nn.Conv2d, nn.BatchNorm2d):
        layers = ([layer for layer in model.modules() if isinstance(layer, kind)] for model in (ours, peer))
        for mine, theirs in zip(*layers, strict=True):
            mine.weight.copy_(theirs.weight)  # all biases start at zero
    task = *task[:2], task[2][::5]
    expected, logits = peer.eval()(*task), ours.eval()(*(part[None] for part in task))[0]
    if isinstance(peer, Easyfsl):  # which does not square its distances
        expected = -expected.square()
    torch.testing.assert_close(logits, expected, rtol=0.02, atol=0)


def _seconds_per_task(tasks: Iterable[Task], work: Any, warmup: int, count: int) -> float:
    for number, task in enumerate(islice(tasks, warmup + count)):
        if number == warmup:
            start = clock()
        work(*task)
    return (clock() - start) / count


def training_seconds(root: Path, peer: str, backbone: str, warmup: int, episodes: int) -> float:
    model, images = _prepare(root, peer, backbone, "train")
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-3)

    def step(support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(support_x, support_y, query_x), query_y).backward()
        optimizer.step()

    # On a CPU, loading is a hundredth of a ResNet-12 step, so workers cannot matter. On a GPU they always win.
    choices = WORKERS[1:] if DEVICE == "cuda" else WORKERS[:1] if backbone == "resnet12" else WORKERS
    return min(_seconds_per_task(model.tasks(images, workers), step, warmup, episodes) for workers in choices)


@torch.no_grad()
def testing_seconds(root: Path, peer: str, warmup: int, episodes: int) -> float:
    model, images = _prepare(root, peer, "conv4", "test")

    def score(support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Tensor) -> float:
        return (model(support_x, support_y, query_x).argmax(1) == query_y).float().mean().item()

    return min(_seconds_per_task(model.tasks(images, workers), score, warmup, episodes) for workers in WORKERS)
