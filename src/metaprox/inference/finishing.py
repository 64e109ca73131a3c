"""The last step of a run: save what prediction needs, and score the plain answers and the intervals."""

from typing import Any

import torch

from metaprox.data.source import TaskSource
from metaprox.errors import MetaProxError
from metaprox.files import write_text
from metaprox.inference.intervals import calibrate, coverage
from metaprox.inference.plain import plain_scores
from metaprox.inference.saved import FILE, Saved
from metaprox.methods.base import Method
from metaprox.training.metrics import summarise
from metaprox.training.run_folder import RunFolder


def finish(folder: RunFolder, source: TaskSource, method: Method) -> dict[str, Any]:
    """Write `inference.json`, and return more entries for the result."""
    saved, spec = Saved.describe(source, source.spec), source.spec
    entries: dict[str, Any] = {}
    if (unit := saved.schema.target.scale**2) != 1:  # a table's targets were standardised
        metric, *lines = folder.scores_file.read_text(encoding="utf-8").split()
        scores = unit * torch.tensor([float(line) for line in lines], dtype=torch.float64)
        write_text(folder.scores_file, "".join(f"{line}\n" for line in [metric, *scores.tolist()]))
        val_score = folder.best()["val_score"]
        entries = summarise(scores) | {"val_score": val_score and unit * val_score}
    if spec.kind == "regression" and source.val_tasks:
        saved.intervals = calibrate(source, method)
        entries["coverage"] = coverage(saved.intervals, source, method, source.shots)
    # Pooling needs labels that mean the same in every task.
    if len(spec.input_shape) == 1 and (spec.kind == "regression" or saved.schema.target.levels):
        entries["plain"] = {name: summarise(unit * scores) for name, scores in plain_scores(source).items()}
    saved.write(folder)
    return entries


def reopen(folder: RunFolder, source: TaskSource) -> None:
    """Give a table the run's own scaling and categories."""
    if use_schema := getattr(source, "use_schema", None):
        if (saved := Saved.read(folder)) is None:
            raise MetaProxError(f"{folder.path} has no {FILE}. Finish the run: metaprox fit --run_dir {folder.path}")
        use_schema(saved.schema)


def in_target_units(folder: RunFolder, result: dict[str, Any]) -> dict[str, Any]:
    """The result of a later test, whose errors on a table are those of standardised targets."""
    unit = saved.schema.target.scale**2 if (saved := Saved.read(folder)) else 1
    return result | {name: unit * result[name] for name in ("mean", "ci95")}
