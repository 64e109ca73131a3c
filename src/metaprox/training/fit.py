"""`metaprox fit`: resolve the config, open the run folder, pretrain, train, test and calibrate."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from metaprox.config.building import instantiate, load_best, open_source
from metaprox.config.recipes import Config
from metaprox.errors import MetaProxError
from metaprox.evaluation import finishing
from metaprox.evaluation.curves import fitted_curves_picture
from metaprox.files import write_text
from metaprox.runs.folder import write_json
from metaprox.runs.tensor_files import load_tensors
from metaprox.training import checkpoints, hardware
from metaprox.training.claiming import Run
from metaprox.training.dashboard import is_sweep
from metaprox.training.datamodule import TrainingDraws
from metaprox.training.fixed_features import require_fixed_features
from metaprox.training.forecast import Forecast, Work, work_with_pretraining
from metaprox.training.options import resolver
from metaprox.training.pretraining import Pretraining
from metaprox.training.recorder import Recorder
from metaprox.training.run_folder import RunFolder
from metaprox.training.trainer import Session, quiet_lightning
from metaprox.training.warm_start import load_start, refuse_leaking_weights


def show(line: str) -> None:
    print(line, file=sys.stderr)


def fit(
    experiment: str | None = None,
    method: str | None = None,
    run_dir: str | Path | None = None,
    files: Sequence[Path] = (),
    overrides: Sequence[str] = (),
    trust: Sequence[str] = (),
    tell: Callable[[str], None] = show,
    one_process: bool = False,
) -> RunFolder:
    """Train, or resume, and test the best weights. A finished run is left as it is.

    Args:
        tell: Takes each line on how the data was read.
        one_process: Refuse several ranks, for each of which Lightning would start the calling program again.
    """
    reopened = run_dir is not None and not (experiment or method or files) and RunFolder(run_dir).started
    if reopened:
        config = resolver.saved_run(RunFolder(str(run_dir)), overrides, trust)
        source = open_source(config)
    else:
        folder = RunFolder(run_dir) if run_dir else None
        config, source = resolver.new_run(experiment, method, files, overrides, trust, folder)
    run = Run.locate(config, source, run_dir, reopened)
    with quiet_lightning(), hardware.tuned(source.spec):
        _complete(run, tell=tell, one_process=one_process)
    return run.folder


def _complete(
    run: Run, work: Work | None = None, tell: Callable[[str], None] = show, one_process: bool = False
) -> None:
    """`work` is given where the run is the first stage of another."""
    if run.is_finished():
        return
    config, folder = run.config, run.folder
    forecast = Forecast(work or [(config["trainer"]["max_steps"], 1)], config["experiment"])
    session, recorder = Session(config, run.source, run.source.spec, folder), Recorder(folder, config, forecast)
    if one_process and session.trainer.world_size > 1:
        raise MetaProxError("Several devices need a process each. Use the `metaprox fit` command, or one device.")
    stage = _check_start(run, session)
    with ExitStack() as held:
        if session.trainer.is_global_zero:
            held.enter_context(run.claimed())
            if run.is_finished():  # another command may have had the folder until now
                return
            held.enter_context(recorder.dashboard.opened(folder))
            for line in [] if work else run.source.summary():
                tell(line)
        if stage:
            _pretrain(run, stage, session)
        _train(run, session, recorder)
        _test_and_calibrate(run, session, recorder)
    session.trainer.strategy.barrier()


def _check_start(run: Run, session: Session) -> Run | None:
    """Refuse all that can be refused before a folder is made. Returns the pretraining stage, if one is due."""
    config, trainer, module = run.config, session.trainer, session.module
    TrainingDraws(run.source, 0, 0, trainer.world_size, trainer.accumulate_grad_batches)
    hardware.should_compile(config["model"]["compile"], trainer.strategy.root_device, 0)
    if config["model"]["embed_once"]:
        require_fixed_features(module.method, run.source)
    if config["optimizer"] or config["lr_scheduler"]:
        _try_optimizer(config, module)
    if run.rewind or run.folder.last_file.exists():
        return None
    refuse_leaking_weights(config, run.source)
    if config["ckpt_path"]:
        checkpoints.require_fits(Path(config["ckpt_path"]).expanduser(), dict(module.hparams), trainer.max_steps)
    elif config["init_from"]:
        load_start(module.method, config, RunFolder(config["init_from"]))
    elif not config["pretrain"]["steps"]:
        module.method.inherit({})
    else:
        own = config | {"optimizer": None, "lr_scheduler": None}
        recipe = Pretraining(**config["pretrain"]).recipe(own, trainer.world_size * trainer.accumulate_grad_batches)
        # A sweep has one W&B run for each trial.
        stage = resolver.parse(recipe, ["--trainer.num_sanity_val_steps=0", *["--wandb.mode=disabled"] * is_sweep()])
        return Run(stage, open_source(stage), _stage_folder(run), run.reopened)
    return None


def _try_optimizer(config: Config, module: nn.Module) -> None:
    try:
        optimizer = instantiate(config["optimizer"] or {"class_path": "torch.optim.Adam"}, module.parameters())
        if config["lr_scheduler"]:
            instantiate(config["lr_scheduler"], optimizer)
    except (ValueError, TypeError, KeyError) as error:
        raise MetaProxError(f"--optimizer or --lr_scheduler: {error}") from error


def _stage_folder(run: Run) -> RunFolder:
    return RunFolder(run.folder.path / "pretrain")


def _pretrain(run: Run, stage: Run, session: Session) -> None:
    _complete(stage, work_with_pretraining(run.config, run.source))
    load_start(session.module.method, run.config, stage.folder)


def _train(run: Run, session: Session, recorder: Recorder) -> None:
    folder, elsewhere = run.folder, run.config["ckpt_path"]
    own = run.rewind or (folder.last_file if folder.last_file.exists() else None)
    if own:
        recorder.resume(load_tensors(own, folder.way_out))
    if not recorder.done:
        session.fit(recorder, own or (Path(elsewhere).expanduser() if elsewhere else None))


def _test_and_calibrate(run: Run, session: Session, recorder: Recorder) -> None:
    folder, source, method = run.folder, run.source, session.module.method
    load_best(method, folder)
    result, scores = session.test()
    if session.trainer.is_global_zero:
        write_text(folder.scores_file, "".join(f"{line}\n" for line in [result["metric"], *scores.tolist()]))
        result |= _about_training(run, session, recorder) | finishing.finish(folder, source, method.eval())
        recorder.dashboard.finish(recorder.rows, result, partial(fitted_curves_picture, source, method))
        write_json(folder.result_file, result)  # last, because it marks the run as finished


def _about_training(run: Run, session: Session, recorder: Recorder) -> dict[str, Any]:
    best, trainer = run.folder.best(), session.trainer
    start = RunFolder(run.config["init_from"]) if run.config["init_from"] else _stage_folder(run)
    return {
        "changed": resolver.departures(run.config, run.source.spec.kind),
        "recipe": run.folder.record()["recipe"],
        "steps": recorder.saved_step,
        "best_step": best["step"],
        "val_score": best["val_score"],
        "train_seconds": round((start.result()["train_seconds"] if start.finished else 0) + recorder.seconds, 2),
        "precision": trainer.precision,
        "hardware": hardware.describe(trainer.strategy.root_device, trainer.world_size),
    }
