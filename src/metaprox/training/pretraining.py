"""Whole-class pretraining, as a first stage of a run."""

from dataclasses import dataclass
from inspect import signature
from typing import Literal

from metaprox.config.recipes import Config, merge
from metaprox.errors import MetaProxError
from metaprox.methods.whole_class import WholeClass
from metaprox.nn.backbones import for_pretraining


@dataclass
class Pretraining:
    """Trains the backbone as a plain classifier of all training classes before meta-training.

    Args:
        steps: With 0 there is no such stage.
        batch: Images in a step, over all ranks.
        optimizer: Nesterov SGD, alone or with Muon's steps for convolutions.
        lr: The peak rate.
        schedule: How the rate falls.
        weight_decay: As SGD counts it.
        rotation: The weight of a second loss, for telling how far an image was turned.
        label_smoothing: Of the class loss.
        cosine_scale: If given, logits are this times a cosine, and otherwise linear.
        crop: If given, each image is cut to a random window with at least this share of its area.
        mixup: The share of each batch whose images and labels are blended in pairs.
        turned: The share of each batch that is rotated, with each turn of a class as a class of its own.
        small_size: If given, images are shrunk to this many pixels a side until `small_until`, which saves time.
        small_until: The share of the steps after which images have their full size. Both may be lists.
        val_check_interval: Steps between validations, which use the nearest centroid.
    """

    steps: int = 0
    batch: int = 128
    optimizer: Literal["sgd", "muon"] = "sgd"
    lr: float = 0.1
    schedule: Literal["cosine", "linear"] = "cosine"
    weight_decay: float = 5e-4
    rotation: float = 0.0
    label_smoothing: float = 0.0
    cosine_scale: float | None = None
    crop: float | None = None
    mixup: float = 0.0
    turned: float = 0.0
    small_size: int | list[int] | None = None
    small_until: float | list[float] = 0.8
    val_check_interval: int = 1000

    def recipe(self, config: Config, shares: int) -> Config:
        """The stage's own config: the run's data, backbone and seed, in `shares` batches a step."""
        if "whole_class_batch" not in config["data"]["init_args"]:
            raise MetaProxError(f"--pretrain.steps needs classes of images, which {config['experiment']} has not.")
        options = {name: value for name, value in vars(self).items() if name in signature(WholeClass).parameters}
        stage = {
            "method": "whole_class",
            "pretrain": {"steps": 0},
            "data": {"init_args": {"whole_class_batch": self.batch // shares, "tasks_per_step": shares}},
            "model": {
                "method": {"class_path": "metaprox.methods.whole_class.WholeClass", "init_args": options},
                **{"optimizer": self.optimizer, "lr": self.lr, "momentum": 0.9, "weight_decay": self.weight_decay},
                **{"schedule": self.schedule, "warmup": self.steps // 50, "clip_norm": None},
                **{"backbone_lr_factor": 1.0, "freeze_backbone": False, "embed_once": False},
            },
            "early_stopping": {"patience": None},
            "trainer": {"max_steps": self.steps, "val_check_interval": self.val_check_interval},
        }
        recipe = merge(config, stage)
        backbone = {"init_args": for_pretraining(config["model"]["backbone"].get("init_args", {}))}
        return merge(recipe, {"model": {"backbone": backbone}})
