"""Starting a run from another run's weights."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from metaprox.config.building import instantiate, load_weights
from metaprox.config.recipes import Config
from metaprox.config.trust import import_class, require_trusted
from metaprox.data import TaskSource
from metaprox.data.benchmarks.base import ImageBenchmark
from metaprox.errors import MetaProxError
from metaprox.methods.base import Method
from metaprox.runs.folder import RunFolder
from metaprox.runs.identity import flatten


def start_digest(config: Config) -> str:
    """Stands for the weights of `ckpt_path` or `init_from`, wherever they lie. Empty where there are none."""
    if config["ckpt_path"]:
        file = Path(config["ckpt_path"]).expanduser()
    elif config["init_from"]:
        start = RunFolder(config["init_from"])
        if not start.started:
            raise MetaProxError(f"--init_from={start.path} is not a run folder. Name one, or pass --init_from=null.")
        start.best()  # names what is missing or damaged
        file = start.best_file
    else:
        return ""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]


def refuse_leaking_weights(config: Config, source: TaskSource, digest: str | None = None) -> None:
    """No run behind `ckpt_path` or `init_from` may have trained on the classes that this benchmark tests.

    A saved run gives the `digest` of its start, as other weights may have come to lie at that path.
    """
    if not isinstance(source, ImageBenchmark):
        return
    for start in _ancestors(config, digest):
        if (data := start.config()["data"])["class_path"].startswith("metaprox.data."):
            require_trusted([data], ())
            if issubclass(import_class(data["class_path"]), ImageBenchmark):
                source.refuse_leak(instantiate(data), start.path)


def _ancestors(config: Config, digest: str | None = None) -> Iterator[RunFolder]:
    """The run that this one starts from, that one's start, and so on while their weights lie where they did."""
    if not (place := config["ckpt_path"] or config["init_from"]):
        return
    start = RunFolder(Path(place).expanduser().parent if config["ckpt_path"] else place)
    if start.started and (digest is None or _is_unchanged(config, digest)):
        yield start
        yield from _ancestors(start.config(), start.record().get("start") or "")


def _is_unchanged(config: Config, digest: str) -> bool:
    with suppress(MetaProxError, OSError):
        return start_digest(config) == digest
    return False


def load_start(method: Method, config: Config, start: RunFolder) -> None:
    """Load the backbone, and the rest too if the method has the same settings and shapes."""
    weights = start.best()["weights"]
    before, after = (flatten(settings["model"]["method"]) for settings in (start.config(), config))
    shapes, own = ({name: weight.shape for name, weight in state.items()} for state in (weights, method.state_dict()))
    if shapes == own and all(before.get(name, value) == value for name, value in after.items()):
        method.load_state_dict(weights)
        return
    backbone = {name.removeprefix("backbone."): weights[name] for name in weights if name.startswith("backbone.")}
    load_weights(method.backbone, backbone, start.best_file)
    try:
        method.inherit(weights)
    except RuntimeError as error:
        raise MetaProxError(
            f"The weights in {start.best_file} do not fit the configured method: its backbone gave other features, or "
            "it had other training classes. Use the same, or another --model.method.prior."
        ) from error
