"""`metaprox fit` and `metaprox test`."""

import platform
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from metaprox import recipes
from metaprox.building import Config, instantiate
from metaprox.data.source import TaskSource
from metaprox.errors import MetaProxError
from metaprox.files import write_text
from metaprox.inference import finishing
from metaprox.report.curves import fitted_curves_picture
from metaprox.training import hardware
from metaprox.training.dashboard import Dashboard
from metaprox.training.identity import default_folder, identity, recipe_digest
from metaprox.training.options import Options, parse, saved_recipe
from metaprox.training.pretraining import Pretraining
from metaprox.training.recorder import Recorder
from metaprox.training.run_folder import RunFolder, write_json
from metaprox.training.selection import EarlyStopping
from metaprox.training.session import Session
from metaprox.training.tensor_files import load_tensors

_LIBRARIES = ("metaprox", "torch", "pytorch-lightning", "torchmetrics", "numpy", "pillow", "learn2learn", "qpth")


def fit(
    experiment: str | None = None,
    method: str | None = None,
    run_dir: str | Path | None = None,
    files: Sequence[Path] = (),
    overrides: Sequence[str] = (),
    trust: Sequence[str] = (),
) -> RunFolder:
    """Train, or resume, and test the best weights. A finished run is left as it is."""
    options, source = resolve(experiment, method, run_dir, files, overrides, trust)
    config = options.config
    if run_dir is None:
        recipe = recipe_digest(config, source.fingerprint())
        run_dir = default_folder(
            Path("runs"), config["experiment"], config["method"], recipe, config["seed_everything"]
        )
    return _fit(options, source, RunFolder(run_dir))


def test(run_dir: str | Path, overrides: Sequence[str] = (), trust: Sequence[str] = ()) -> dict[str, Any]:
    """Score a run's best weights, and leave its folder as it is."""
    folder = RunFolder(run_dir)
    options = parse(saved_recipe(folder, trust), overrides, interpolate=False)
    source, spec = _open_source(options.config), folder.spec()
    finishing.reopen(folder, source)
    if (source.spec.kind, source.spec.input_shape) != (spec.kind, spec.input_shape):
        raise MetaProxError(f"{folder.path} was trained on {spec}, and these tasks are {source.spec}.")
    session = Session(options, source, spec)
    folder.load_best(session.module.method)
    session.build_trainer()
    return session.test()[0] | {"same_data": source.fingerprint() == folder.record()["fingerprint"]}


def _open_source(config: Config) -> TaskSource:
    source: TaskSource = instantiate(config["data"])
    source.prepare()
    return source


def resolve(
    experiment: str | None,
    method: str | None,
    run_dir: str | Path | None = None,
    files: Sequence[Path] = (),
    overrides: Sequence[str] = (),
    trust: Sequence[str] = (),
) -> tuple[Options, TaskSource]:
    """The settings that `fit` would use, and their data."""
    for layer in map(recipes.read, reversed(files)):
        experiment, method = experiment or layer.get("experiment"), method or layer.get("method")
    if experiment is None:
        if run_dir is None or method or files or not RunFolder(run_dir).started:
            raise MetaProxError(f"Name an --experiment: {', '.join(recipes.names('experiment'))}.")
        options = parse(saved_recipe(RunFolder(run_dir), trust), overrides, interpolate=False)
        return options, _open_source(options.config)
    method = method or "metaprox"
    options = parse(recipes.compose(experiment, method, files), overrides)
    source = _open_source(options.config)
    if "kind" not in recipes.experiment_recipe(experiment):  # the user's data decides
        options = parse(recipes.compose(experiment, method, files, source.spec.kind), overrides)
    return options, source


def _fit(options: Options, source: TaskSource, folder: RunFolder) -> RunFolder:
    config = options.config
    if folder.started:
        _require_same_run(folder, config, source)
        if folder.finished:
            return folder
    session = Session(options, source, source.spec)
    dashboard = Dashboard(**config["wandb"])
    stopping = EarlyStopping(**config["early_stopping"])
    recorder = Recorder(folder, stopping, dashboard, session.interval, session.log_every)
    trainer = session.build_trainer(recorder)
    session.data.require_even_shares(trainer.world_size)
    stage = _pretraining_stage(session)
    start = RunFolder(config["init_from"]) if config["init_from"] else None
    if start and not folder.last_file.exists():
        _load_backbone(session, start)
    with ExitStack() as stack:
        if trainer.is_global_zero:
            stack.enter_context(folder.locked())
            if not folder.started:
                folder.start(config, _record(config, source))
            _require_same_run(folder, config, source)  # another command may have had the folder until now
            if folder.finished:
                return folder
            dashboard.open(folder)
        if stage:
            start = _fit(stage, _open_source(stage.config), RunFolder(folder.path / "pretrain"))
            _load_backbone(session, start)
        checkpoint = folder.last_file if folder.last_file.exists() else None
        if checkpoint:
            recorder.load_state_dict(load_tensors(checkpoint)["callbacks"][recorder.state_key])
        if not recorder.done:
            trainer.fit(session.module, datamodule=session.data, ckpt_path=checkpoint, weights_only=True)
        folder.load_best(session.module.method)
        result, scores = session.test()
        if trainer.is_global_zero:
            best = folder.best()
            result |= {
                "recipe": folder.record()["recipe"],
                "steps": recorder.saved_step,
                "best_step": best["step"],
                "val_score": best["val_score"],
                "train_seconds": round(
                    recorder.seconds + (start.result()["train_seconds"] if start and start.finished else 0), 2
                ),
                "precision": trainer.precision,
                "hardware": hardware.describe(trainer.strategy.root_device, trainer.world_size),
            }
            write_text(folder.scores_file, "".join(f"{line}\n" for line in [result["metric"], *scores.tolist()]))
            result |= finishing.finish(folder, source, session.module.method.eval())
            dashboard.finish(recorder.rows, result, partial(fitted_curves_picture, source, session.module.method))
            write_json(folder.result_file, result)  # last, because it marks the run as finished
    trainer.strategy.barrier()
    return folder


def _pretraining_stage(session: Session) -> Options | None:
    config, pretraining = session.config, Pretraining(**session.config["pretrain"])
    if config["init_from"] or not pretraining.steps:
        return None
    shares = session.trainer.world_size * session.data.accumulate
    return parse(pretraining.recipe(config, shares), interpolate=False)


def _load_backbone(session: Session, start: RunFolder) -> None:
    weights = start.best()["weights"]
    backbone = {name.removeprefix("backbone."): weights[name] for name in weights if name.startswith("backbone.")}
    try:
        session.module.method.backbone.load_state_dict(backbone)
    except RuntimeError as error:
        raise MetaProxError(f"The backbone in {start.path} is not the one configured. {error}") from error


def _require_same_run(folder: RunFolder, config: Config, source: TaskSource) -> None:
    saved, asked = identity(folder.config()), identity(config)
    changes = [
        f"--{name} was {saved[name]}, now {asked[name]}"
        for name in asked
        if saved.get(name, asked[name]) != asked[name]
    ]
    if folder.record()["fingerprint"] != source.fingerprint():
        changes.append("the data is different")
    if changes:
        raise MetaProxError(f"{folder.path} holds another run: {'; '.join(changes)}. Use another --run_dir.")


def _record(config: Config, source: TaskSource) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "id": uuid.uuid4().hex[:12],
        "recipe": recipe_digest(config, source.fingerprint()),
        "seed": config["seed_everything"],
        "fingerprint": source.fingerprint(),
        "spec": asdict(source.spec),
        "versions": versions,
    }
