"""`metaprox test --method`: scoring methods that need no training on one run's backbone, and on the same episodes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from metaprox.config import recipes
from metaprox.config.building import build_method, instantiate, load_best
from metaprox.config.parsing import joined
from metaprox.config.recipes import Config, merge
from metaprox.config.trust import saved_recipe
from metaprox.data import ImageClasses
from metaprox.data.images.store import progress
from metaprox.data.source import EVALUATION_SEED, Split
from metaprox.errors import MetaProxError
from metaprox.evaluation.scores import summarise
from metaprox.methods.base import EmbeddingMethod
from metaprox.methods.protonet import ProtoNet
from metaprox.nn.centring import TrainingMean
from metaprox.nn.kernels import Cosine
from metaprox.runs.borrowed import save_result
from metaprox.runs.folder import RunFolder
from metaprox.runs.identity import flatten
from metaprox.training import hardware
from metaprox.training.embeddings import kept_features
from metaprox.training.options import resolver
from metaprox.training.retest import departures, settings_and_data
from metaprox.training.scoring import score_on_features

_TRAINING_IMAGES = 1024  # the error of their mean is 3% of the features' spread
_CLASS_OPTIONS = "--model.method", "--model.method.class_path"


def compare(
    run_dir: str | Path,
    methods: Sequence[str],
    overrides: Sequence[str] = (),
    split: Split = "test",
    runs: Path | None = None,
    trust: Sequence[str] = (),
) -> dict[str, dict[str, Any]]:
    """Each method's result, by its name. The run's own method keeps what it learned, and its folder is left as it is.

    Args:
        overrides: Those of `--model.method.*` apply to every method.
        runs: If given, each result is also written under this folder, for `metaprox report`.
    """
    options = joined(overrides)
    of_methods = [option for option in options if option.startswith("--model.method")]
    run = _Backbone(RunFolder(run_dir), [option for option in options if option not in of_methods], trust)
    names = dict.fromkeys(each for name in methods for each in (recipes.untrained() if name == "all" else [name]))
    configs = {name: run.settings(name, of_methods) for name in names}
    if not (tasks := getattr(run.source, f"{split}_tasks")) > 1:
        raise MetaProxError(f"Scoring the {split} split takes --data.{split}_tasks of 2 or more, and its classes.")
    results = {}
    with hardware.tuned(run.spec), hardware.true_float32(run.device):
        built = {name: run.method(config) for name, config in configs.items()}
        episodes = run.source.draw(split, np.arange(tasks), EVALUATION_SEED).to(run.device)
        used, places = torch.cat([episodes.support_x, episodes.query_x], 1).unique(return_inverse=True)
        support, queries = places.tensor_split([episodes.support_x.shape[1]], 1)
        episodes = episodes._replace(support_x=support, query_x=queries)
        features = kept_features(run.network, run.source, split, used)
        with progress("Scoring", len(built), "method") as bar:
            for name, method in built.items():
                scores = score_on_features(method, features, episodes)
                if failed := int(scores.isnan().sum()):
                    raise MetaProxError(f"With {name}, the score of {failed} task(s) is not a number.")
                results[name] = run.result(configs[name], method, summarise(scores), of_methods) | {"split": split}
                if runs:
                    save_result(runs, configs[name], run.folder.record(), results[name], scores.tolist())
                bar.update()
    return results


class _Backbone:
    """A run's network, and the data to test it on."""

    def __init__(self, folder: RunFolder, overrides: list[str], trust: Sequence[str]) -> None:
        self.folder, self.trust, self.spec, self.trained = folder, trust, folder.spec(), folder.result()
        self.own_data = saved_recipe(folder, trust)["data"]
        if not isinstance(instantiate(self.own_data), ImageClasses):
            raise MetaProxError(f"--method is for runs on classes of images, and {folder.path} is not one.")
        self.config, source = settings_and_data(folder, overrides, trust)
        if not isinstance(source, ImageClasses) or source.spec.input_shape != self.spec.input_shape:
            raise MetaProxError(f"{folder.path} was trained on {self.spec}, and these tasks are {source.spec}.")
        if self.config["ckpt_path"] not in (None, "best"):
            raise MetaProxError("--method scores a run's best weights. Drop --ckpt_path.")
        self.source, self.same_data = source, source.fingerprint() == folder.record()["fingerprint"]
        self.changed = departures(folder, self.config)
        asked = self.config["trainer"]["accelerator"]
        self.device = torch.device("cpu" if asked == "cpu" else hardware.choose_accelerator(self.spec))
        with torch.random.fork_rng(devices=[]):
            load_best(own := build_method(self.config["model"], self.spec), folder)
        self.network = own if isinstance(own, EmbeddingMethod) else ProtoNet(own.backbone, self.spec)
        self.network.to(self.device).eval()
        self.is_own_usable = self.network is own
        if not self.is_own_usable:  # a method that adapts its backbone keeps no batch-norm statistics
            training, rows = self._training_sample
            update_bn((training.inputs("train", rows[i::16]) for i in range(min(16, len(rows)))), self.network.backbone)

    def _is_own(self, name: str) -> bool:
        is_proximal = self.config["model"]["method"]["class_path"] == recipes.untrained()["metaprox"]["class_path"]
        own, can_pool = self.config["method"], is_proximal and isinstance(self.network.kernel, Cosine)
        return self.is_own_usable and (name == own or (name == f"{own}_pool" == "metaprox_pool" and can_pool))

    def settings(self, name: str, overrides: list[str]) -> Config:
        """The run's config with this method in the place of its own. All methods get the same features."""
        known, mirror, own = recipes.untrained(), self.network.mirror, self.config["method"]
        if self._is_own(name):  # `later_test` refuses settings that its weights would overrule
            node, overrides = resolver.later_test(self.folder, overrides, self.trust)["model"]["method"], []
            node |= {} if name == own else {"class_path": known[name]["class_path"]}
        elif name in known:
            node = merge(known[name], {"init_args": {"mirror": mirror}})
            if swaps := [option for option in overrides if option.partition("=")[0] in _CLASS_OPTIONS]:
                node = {"class_path": node["class_path"]}  # or the parser would hand its settings to the new class
                others = [option for option in overrides if option not in swaps]
                overrides = [*swaps, *["--model.method.mirror=true"] * mirror, *others]
        elif name == own:
            raise MetaProxError(f"{name} adapts the backbone, so it takes no fixed features. Test it without --method.")
        else:
            recipes.named("method", name)  # refuses a misspelt one
            raise MetaProxError(
                f"{name} must be trained: metaprox fit --method {name}. These need no training: {', '.join(known)}."
            )
        model = self.config["model"] | {"method": node}
        config = resolver.parse(self.config | {"method": name, "model": model}, overrides)
        if flatten(config["model"]["method"]).get("mirror", False) != mirror:
            raise MetaProxError("With --method, images are mirrored as the run does it. Drop --model.method.mirror.")
        return config

    def method(self, config: Config) -> EmbeddingMethod:
        """It takes the network's features in the place of images."""
        if self._is_own(config["method"]):
            load_best(method := build_method(config["model"], self.spec), self.folder)
        else:
            node = merge(config["model"]["method"], {"init_args": {"mirror": False}})
            method = instantiate(node, nn.Identity(), replace(self.spec, input_shape=(self.network.features,)))
            method.inherit(self.folder.best()["weights"])
            if isinstance(getattr(method, "centring", None), TrainingMean) and node["init_args"]["centre"]:
                method.centring.mean = self._training_mean
        assert isinstance(method, EmbeddingMethod)
        method.takes_features = True
        return method.to(self.device).eval()

    @cached_property
    def _training_sample(self) -> tuple[ImageClasses, Tensor]:
        """The data that the run trained on, whatever it is tested on, and rows spread evenly over its classes."""
        source = self.source
        if not self.same_data:
            source = instantiate(merge(self.own_data, {"init_args": {"root": flatten(self.config["data"])["root"]}}))
            try:
                source.prepare()
            except MetaProxError as error:
                raise MetaProxError(
                    f"The run's training images are needed, for their mean. {error} Without them, simpleshot and "
                    "the like take --model.method.centre=false, and metaprox takes --model.method.centre=none."
                ) from error
        places = torch.arange(_TRAINING_IMAGES, device=self.device)
        return source, (places * source.pool_size("train") // _TRAINING_IMAGES).unique()

    @cached_property
    def _training_mean(self) -> Tensor:
        source, rows = self._training_sample
        return kept_features(self.network, source, "train", rows).mean(0)

    def result(self, config: Config, method: EmbeddingMethod, score: Config, overrides: list[str]) -> dict[str, Any]:
        trained, name, settings = self.trained, config["method"], flatten(config["model"], "model.")
        protocol = self.source.protocol() | {"fingerprint": self.source.fingerprint()}
        given = [option.partition("=")[0].removeprefix("--").replace(".init_args", "") for option in overrides]
        inherited = {key: value for key, value in self.changed.items() if self._is_own(name) or "backbone" in key}
        recipe = json.dumps([trained["recipe"], settings, protocol, score["tasks"]], sort_keys=True)
        return {
            "metric": method.objective.metric,
            **score,
            **{key: trained[key] for key in ("experiment", "seed", "train_seconds", "precision", "hardware")},
            "method": name,
            "protocol": protocol,
            "transductive": method.transductive,
            "backbone_of": {key: trained[key] for key in ("method", "recipe")},
            "changed": inherited | {key: settings.get(key, settings.get(f"{key}.class_path")) for key in given},
            "same_data": self.same_data,
            "recipe": hashlib.sha256(recipe.encode()).hexdigest()[:8],
            "steps": trained["steps"] if self._is_own(name) else 0,
        }
