"""`metaprox test`: scoring a run again, perhaps on other episodes or other data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from metaprox.config.building import instantiate, load_best, load_weights
from metaprox.config.parsing import joined
from metaprox.config.recipes import Config
from metaprox.config.trust import saved_recipe
from metaprox.data import ImageClasses, ImageFolder, TaskSource
from metaprox.data.benchmarks.visiting import as_data_option
from metaprox.data.images.fresh import source_to_test
from metaprox.errors import MetaProxError
from metaprox.evaluation import finishing
from metaprox.runs.folder import RunFolder
from metaprox.runs.tensor_files import load_tensors
from metaprox.training import hardware
from metaprox.training.options import resolver
from metaprox.training.trainer import Session, quiet_lightning
from metaprox.training.warm_start import refuse_leaking_weights


def test(run_dir: str | Path, overrides: Sequence[str] = (), trust: Sequence[str] = ()) -> dict[str, Any]:
    """Score a run's best weights, or those of `--ckpt_path`, and leave its folder as it is."""
    folder = RunFolder(run_dir)
    config, source = settings_and_data(folder, joined(overrides), trust)
    spec, checkpoint = folder.spec(), config["ckpt_path"]
    if (source.spec.kind, source.spec.input_shape) != (spec.kind, spec.input_shape):
        raise MetaProxError(f"{folder.path} was trained on {spec}, and these tasks are {source.spec}.")
    with quiet_lightning(), hardware.tuned(spec):
        session = Session(config, source, spec, folder)
        if checkpoint in (None, "best"):
            load_best(session.module.method, folder)
        else:
            path = folder.last_file if checkpoint == "last" else Path(checkpoint).expanduser()
            refuse_leaking_weights(config | {"ckpt_path": path}, instantiate(config["data"]))
            load_weights(session.module, load_tensors(path).get("state_dict", {}), path)
        result, _ = session.test()
    changed = departures(folder, config) | ({"ckpt_path": checkpoint} if checkpoint else {})
    return result | {"changed": changed, "same_data": source.fingerprint() == folder.record()["fingerprint"]}


def departures(folder: RunFolder, config: Config) -> dict[str, Any]:
    """Judged beside the run's own data options, which may name its backbone, whatever data it is tested on."""
    return resolver.departures(config | {"data": folder.config()["data"]}, folder.spec().kind)


def settings_and_data(folder: RunFolder, overrides: list[str], trust: Sequence[str]) -> tuple[Config, TaskSource]:
    trained = instantiate(saved_recipe(folder, trust)["data"])
    overrides = as_data_option(overrides, trained, folder.spec().outputs)
    if not isinstance(trained, ImageClasses):
        config = resolver.later_test(folder, overrides, trust)
        finishing.reopen(folder, source := instantiate(config["data"]))
        return config, source
    paths = [option for option in overrides if option.replace(".init_args", "").startswith("--data.path=")]
    if not isinstance(trained, ImageFolder):  # a benchmark has no such option
        overrides = [option for option in overrides if option not in paths]
    config, path = resolver.later_test(folder, overrides, trust), paths[-1].partition("=")[2] if paths else None
    refuse_leaking_weights(folder.config(), tested := instantiate(config["data"]), folder.record().get("start") or "")
    return config, source_to_test(trained, tested, path, folder.record())
