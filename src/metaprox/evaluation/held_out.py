"""A table run's predictions for tasks that the answering model never saw, beside the plain answers."""

from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metaprox.data.source import EVALUATION_SEED
from metaprox.data.tables.rows import Indices, name_hashes
from metaprox.data.tables.table import Table
from metaprox.episode import Episode
from metaprox.evaluation import plain
from metaprox.evaluation.calibration import LEVEL, answer
from metaprox.evaluation.episodes import batches
from metaprox.evaluation.saved import Saved
from metaprox.files import atomic_write
from metaprox.methods.base import Method
from metaprox.methods.posterior import Posterior
from metaprox.runs.folder import RunFolder
from metaprox.runs.tensor_files import save_tensors

_SHOTS = (0, 1, 2, 5, 10, 20)
_EPISODES_EACH, _OTHER_EPISODES = 4, 500
_SHUFFLED_EPISODES, _MOST_SHUFFLED = 128, 50
_SEEN_EPISODES, _MOST_SEEN_SHOTS = 128, 32


@torch.no_grad()
def finish_table(folder: RunFolder, table: Table, method: Method, saved: Saved) -> dict[str, Any]:
    """Write the held-out predictions and which tasks and rows training knew, and return more entries for the result."""
    unembedded = table.with_shots(table.shots or 0)
    unembedded.serve(None)
    pooled = _pooled(table, method.cpu())
    frame = predictions(table, method, saved, pooled)
    with atomic_write(folder.held_out_file) as partial:
        frame.to_parquet(partial, index=False)
    known = {"tasks": torch.from_numpy(name_hashes(table.task_names))}
    save_tensors(known | _seen_rows(table, unembedded, method), folder.tasks_file)
    per_task = plain.tested(unembedded, plain.ridge_per_task(unembedded))
    scores = {"pooled": plain.tested(table, pooled), "per_task": per_task}
    return {"plain": scores, "held_out": _about(table, method, frame)}


def _seen_rows(table: Table, unembedded: Table, method: Method) -> dict[str, Tensor]:
    """With which intervals stay wide enough where the support rows were training rows."""
    if not isinstance(method, Posterior) or method.of_classes:
        return {}
    shots = min(table.most_shots("val"), _MOST_SEEN_SHOTS)
    rows = table.pick("val", np.arange(_SEEN_EPISODES), EVALUATION_SEED, shots)
    return method.seen_rows(*table.served(), table.episode("val", rows), unembedded.episode("val", rows))._asdict()


def _pooled(table: Table, method: Method) -> plain.Answer:
    """Values or probabilities from a linear model that never saw the episode's task."""
    ridge = None if table.folds else plain.pooled_ridge(table)

    def pooled(episode: Episode) -> Tensor:
        outputs = ridge(episode) if ridge else cast(Tensor, method.pooled(episode.query_x))
        if table.spec.kind == "regression":
            return outputs
        return (outputs.clamp(min=0.01 / episode.outputs).log() if ridge else outputs).softmax(-1)

    return pooled


def predictions(table: Table, method: Method, saved: Saved, pooled: plain.Answer) -> pd.DataFrame:
    """One row for each query."""
    parts, done = [], 0
    for shots in sorted({table.shots or 0, *(size for size in _SHOTS if size <= table.most_shots("test"))}):
        source = table.with_shots(shots)
        count = table.test_tasks  # the test's own episodes, so that the verdict agrees with the run's score
        if shots != table.shots:
            count = min(count, _OTHER_EPISODES, source.distinct_tasks("test") * _EPISODES_EACH)
        if table.backtest:
            count = min(count, source.distinct_tasks("test"))
        for indices in batches(source, count):
            rows = source.pick("test", indices, EVALUATION_SEED, shots)
            episode = source.episode("test", rows)
            answers = (_classes if saved.schema.target.levels else _values)(method, saved, episode, pooled(episode))
            parts.append(_listed(source, rows, done + indices, answers, with_support=shots == table.shots))
        done += count
    frame = pd.concat(parts, ignore_index=True).astype({"horizon": "Int64"})
    return frame if table.time else frame.assign(**{name: None for name in frame if name.startswith("last_value")})


def _listed(
    table: Table, rows: Indices, episodes: Indices, answers: dict[str, Any], with_support: bool
) -> pd.DataFrame:
    shots, places = table.shots or 0, np.arange(rows.shape[1])
    is_query = np.broadcast_to(places >= shots, rows.shape).ravel()
    frame = table.contents.about(rows.ravel()).assign(episode=episodes.repeat(rows.shape[1]), support_rows=shots)
    frame["horizon"] = np.tile(places + 1 - shots, len(rows)) if table.time else None
    columns = {name: np.broadcast_to(values, rows[:, shots:].shape).ravel() for name, values in answers.items()}
    frame = frame.join(pd.DataFrame(columns, index=np.flatnonzero(is_query)))
    is_repeat = pd.Series(frame["episode"] * (rows.max() + 1) + rows.ravel()).duplicated()  # a short task's queries
    return frame[~is_repeat & (is_query | bool(table.time and with_support))]


def _values(method: Method, saved: Saved, episode: Episode, pooled: Tensor) -> dict[str, Any]:
    outputs, known = answer(method, episode).double(), episode.support_y.double()
    mean, missing = outputs[..., 0], torch.tensor(torch.nan)
    half = saved.intervals.half_widths_of(outputs, known.shape[1]) if saved.intervals else missing
    answers = {"prediction": mean, "lower": mean - half, "upper": mean + half, "pooled": pooled[..., 0].double()}
    answers |= {"last_value": known[:, -1:] if known.shape[1] else missing, "task_mean": known.mean(1, keepdim=True)}
    target = saved.schema.target
    return {name: values.numpy() * target.scale + target.mean for name, values in answers.items()}


def _classes(method: Method, saved: Saved, episode: Episode, pooled: Tensor) -> dict[str, Any]:
    names, truth = np.array(saved.schema.target.levels, dtype=object), episode.query_y[..., None]
    ours = (answer(method, episode) / saved.temperature).softmax(-1)
    answers = {"prediction": names[ours.argmax(-1)], "p_prediction": ours.amax(-1).numpy()}
    answers["p_actual"] = ours.gather(-1, truth)[..., 0].numpy()
    known, usual = method.objective.targets(episode.support_y, len(names)), pooled.mean((0, 1))
    for name, counts in {"last_value": known[:, -1:], "task_mean": known, "pooled": None}.items():
        # One more row, of the usual shares, keeps any class from being impossible.
        chances = pooled if counts is None else (counts.sum(1, keepdim=True) + usual) / (counts.shape[1] + 1)
        exists = counts is None or counts.shape[1]
        answers[name] = chances.expand_as(ours).gather(-1, truth)[..., 0].numpy() if exists else np.nan
        answers[f"{name}_class"] = names[chances.argmax(-1).numpy()] if exists else None
    return answers


def importance(table: Table, method: Method) -> dict[str, float]:
    """How much of itself the saved model's loss rises by when each episode takes one feature from another.

    Shuffling single rows would make a task's constant, or a smooth series, jump about as it never does.
    """
    schema, shots = table.schema, table.shots or 0
    count = min(_SHUFFLED_EPISODES, max(8, 2**22 // (schema.width * (shots + table.queries))))
    rows = table.pick("val", np.arange(count), EVALUATION_SEED, shots)
    values, labels = table.values(rows), table.episode("val", rows)
    other = values[torch.randperm(count, generator=torch.Generator().manual_seed(0))]

    def loss(values: Tensor) -> float:
        x = schema.inputs(values)
        return float(method.objective.loss(method(x[:, :shots], labels.support_y, x[:, shots:]), labels.query_y))

    def shuffled(place: int) -> Tensor:
        return torch.where(torch.arange(values.shape[-1]) == place, other, values)

    features, usual = schema.features[:_MOST_SHUFFLED], max(loss(values), 1e-12)
    return {column.name: loss(shuffled(place)) / usual - 1 for place, column in enumerate(features)}


def _about(table: Table, method: Method, frame: pd.DataFrame) -> dict[str, Any]:
    return {
        **{name: getattr(table, name) for name in ("target", "task", "time", "shots")},
        "horizon": table.queries if table.time else None,
        "level": LEVEL,
        "folds": table.spec.folds or None,
        "backtest": table.backtest is not None,
        "tasks": frame["task"].nunique(),
        "importance": importance(table, method),
    }
