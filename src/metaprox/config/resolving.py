"""From what a command names to its settings and its data."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentParser

from metaprox.config import parsing, recipes
from metaprox.config.building import build_method, open_source
from metaprox.config.inheriting import inherit
from metaprox.config.recipes import Config, merge
from metaprox.config.trust import class_paths, saved_recipe
from metaprox.data.source import TaskSource
from metaprox.errors import MetaProxError
from metaprox.runs.folder import RunFolder
from metaprox.runs.identity import NETWORK, differences, flatten

log = logging.getLogger(__name__)


@dataclass
class Resolver:
    """`parser` declares the options, with or without `${...}`. It comes from `training`, which knows Lightning."""

    parser: Callable[[bool], ArgumentParser]

    def parse(self, recipe: Config, overrides: Sequence[str] = (), interpolate: bool = False) -> Config:
        return parsing.parse(self.parser(interpolate), recipe, overrides)

    def new_run(
        self,
        experiment: str | None,
        method: str | None,
        files: Sequence[Path] = (),
        overrides: Sequence[str] = (),
        trust: Sequence[str] = (),
        folder: RunFolder | None = None,
    ) -> tuple[Config, TaskSource]:
        """The whole stack, and the data that it describes. A command means what it did when it began its `folder`."""
        for file in reversed(files):
            layer = recipes.read_users(Path(file))
            experiment = _agreed_name("experiment", experiment, layer, "data", file)
            method = _agreed_name("method", method, layer, "model", file)
        if experiment is None:
            raise MetaProxError(f"Name an --experiment: {', '.join(recipes.names('experiment'))}.")
        names, options = (experiment, method or "metaprox"), _without_printing(overrides)
        earlier: Config = {}
        saved = folder.config() if folder and folder.started and folder.record()["format"] == 1 else {}
        if saved.get("experiment") == experiment:
            names, earlier = (recipes.experiment_behind(saved), names[1]), _kept_from_format_1(saved)
        if names == ("table", "metaprox") and _asks_for_network(options, files):
            log.warning("These settings are those of a network, so the experiment is table_network.")
            names = "table_network", "metaprox"

        def stack(kind: str | None = None) -> Config:
            layers = merge(_environment(), recipes.compose(*names, files, kind))
            own = self.parse(merge(layers, earlier), options, interpolate=True)
            inherited = inherit(own, trust)
            return own if inherited is own else self.parse(inherited)

        config, source = stack(), None
        if recipes.kind_of(experiment) is None and config["data"].get("init_args", {}).get("path", True):
            source = open_source(config)  # the user's data says which kind's recipe applies
            first, config = config, stack(source.spec.kind)
            source = source if config["data"] == first["data"] else None
        _print_if_asked(config, overrides)
        return config, source or open_source(config)

    def saved_run(self, folder: RunFolder, overrides: Sequence[str] = (), trust: Sequence[str] = ()) -> Config:
        """A run's own settings, with the defaults of any options that are newer than it."""
        config = self.parse(merge(saved_recipe(folder, trust), _environment()), _without_printing(overrides))
        _print_if_asked(config, overrides)
        return config

    def later_test(self, folder: RunFolder, overrides: Sequence[str], trust: Sequence[str]) -> Config:
        """A run's settings with those overrides that need no training."""
        saved = self.saved_run(folder, trust=trust) | {"ckpt_path": None}
        config = self.saved_run(folder, ["--ckpt_path=null", *overrides], trust) if overrides else saved
        config["seed_everything"] = saved["seed_everything"]  # test episodes do not depend on it
        names = [name for name in differences(saved, config) if not name.startswith(("data.", "trainer.", "ckpt_"))]
        if idle := [name for name in names if not name.startswith(NETWORK)]:
            raise MetaProxError(f"--{idle[0]} is decided in training, and cannot change a test. Use `metaprox fit`.")
        if names:
            before, after = (_fresh_weights(settings, folder) for settings in (saved, config))
            if before.keys() != after.keys() or not all(torch.equal(before[name], after[name]) for name in before):
                raise MetaProxError(f"--{', --'.join(names)} would change learned weights. Use `metaprox fit`.")
        return config

    def changes(self, folder: RunFolder, config: Config) -> dict[str, tuple[Any, Any]]:
        """How `config` differs from a run's. No class is imported that `config` does not name."""
        saved = folder.config()
        changed = differences(saved, config)
        if swapped := {name: pair for name, pair in changed.items() if name.endswith(".class_path")}:
            return swapped
        if not changed:
            return {}
        named = class_paths([config[part] for part in ("data", "model", "optimizer", "lr_scheduler")])
        completed = self.saved_run(folder, trust=[path.partition(".")[0] for path in named])
        completed["trainer"] |= {name: saved["trainer"].get(name) for name in ("callbacks", "plugins")}
        return differences(completed, config)

    def departures(self, config: Config, kind: str) -> dict[str, Any]:
        """How the method and backbone differ from those that the run's names stand for."""
        try:
            shipped = recipes.compose(recipes.experiment_behind(config), config["method"], kind=kind)
            if config["data"]["class_path"] == shipped["data"]["class_path"]:  # its options may name a backbone
                shipped["data"] = config["data"]
            shipped = self.parse(shipped, interpolate=True)
        except MetaProxError:  # a stage of a run, or a recipe that this installation lacks
            return {}
        changed = {name: new for name, (_, new) in differences(shipped, config).items() if name.startswith(NETWORK)}
        swapped = tuple(name.removesuffix("class_path") for name in changed if name.endswith(".class_path"))
        named = {name: new for name, new in changed.items() if not name.startswith(swapped) or "class_path" in name}
        return {name.removesuffix(".class_path"): value for name, value in named.items()}


def _asks_for_network(overrides: Sequence[str], files: Sequence[Path]) -> bool:
    """Whether the settings choose a backbone, a kernel or the like, of which the tables' own learner has none."""
    layers = [layer for layer in map(recipes.read_users, map(Path, files)) if not recipes.is_whole(layer)]
    given = {name: value for layer in layers for name, value in flatten(layer).items()}
    given |= dict(option.removeprefix("--").partition("=")[::2] for option in parsing.joined(overrides))
    start = RunFolder(str(given.get("init_from")))
    is_own = [name.endswith((".robust", ".help")) for name in given if f"{name}.".startswith(NETWORK)]
    return not all(is_own) or (start.started and not start.spec().folds)


def _kept_from_format_1(saved: Config) -> Config:
    """The run's name, and its rules for reading data, which no command of that time could name."""

    def legacy(node: Config) -> Config:
        return {"init_args": {"legacy": True}} if node.get("init_args", {}).get("legacy") else {}

    backbone = legacy(saved["model"]["backbone"])
    return {"experiment": saved["experiment"], "data": legacy(saved["data"]), "model": {"backbone": backbone}}


def _environment() -> Config:
    """W&B's own variables."""
    values = {name: os.environ.get(f"WANDB_{name.upper()}") for name in ("mode", "project", "entity")}
    values["mode"] = {"dryrun": "offline", "run": "online"}.get(str(values["mode"]), values["mode"])
    return {"wandb": {name: value for name, value in values.items() if value}}


def _agreed_name(option: str, name: str | None, layer: Config, section: str, file: Path) -> str | None:
    """A file's settings for one method or experiment would undo another's, and leave only its name."""
    if name and layer.get(option, name) != name and section in layer:
        raise MetaProxError(
            f"{file} has {section} settings for the {option} {layer[option]}, not {name}. "
            f"Drop --{option}, or remove `{option}` and what is particular to it from the file."
        )
    return name or layer.get(option)


def _without_printing(overrides: Sequence[str]) -> list[str]:
    return [option for option in overrides if option != "--print_config"]


def _print_if_asked(config: Config, overrides: Sequence[str]) -> None:
    """The parser would print too early, before the data has told its kind and aliases agree."""
    if "--print_config" in overrides:
        yaml.safe_dump(config, sys.stdout, sort_keys=False, allow_unicode=True)
        sys.exit(0)


def _fresh_weights(config: Config, folder: RunFolder) -> dict[str, Any]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return build_method(config["model"], folder.spec()).state_dict()
