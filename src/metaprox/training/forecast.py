"""Telling the user, in its first minute, that a run will take hours."""

import statistics
import sys
from time import perf_counter

import numpy as np
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Timer
from tqdm.auto import tqdm

from metaprox.config import recipes
from metaprox.config.recipes import Config
from metaprox.data import ImageClasses, TaskSource
from metaprox.methods.whole_class import size_schedule

Work = list[tuple[int, float]]
"""Stretches of training in order: the number of steps, and the relative cost of one."""


def work_with_pretraining(config: Config, source: TaskSource) -> Work:
    """Both stages, at the pixels that a step passes through the backbone."""
    stage, side = config["pretrain"], source.spec.input_shape[-1]
    stretches = [*size_schedule(stage["small_size"], stage["small_until"]), (1.0, side)]
    lengths = np.diff([round(stage["steps"] * until) for until, _ in stretches], prepend=0).tolist()
    task = source.draw("train", np.arange(1), 0)
    images = source.tasks_per_step * (task.support_y.shape[1] + task.query_y.shape[1])
    meta_training = config["trainer"]["max_steps"], images * side**2
    if config["model"]["embed_once"] and isinstance(source, ImageClasses):  # an embedding is about half a pass
        meta_training = 1, (len(source.training_rows()) + 2 * source.pool_size("test")) * side**2 // 2
    return [
        *((steps, stage["batch"] * size**2) for steps, (_, size) in zip(lengths, stretches, strict=True)),
        meta_training,
    ]


def steps_ahead(work: Work, step: int) -> float:
    """What is left after `step`, in steps as costly as that one."""
    ends, costs = np.cumsum([steps for steps, _ in work]), np.array([cost for _, cost in work])
    left = np.diff(np.maximum(ends - step, 0), prepend=0)
    return float(left @ costs / costs[left.nonzero()[0][0]]) if left.any() else 0.0


class Forecast:
    """No callback, since Lightning calls each of those at every step of a block."""

    def __init__(self, work: Work, experiment: str) -> None:
        self.work, self.experiment = work, experiment

    def start(self, step: int) -> None:
        self.marks: list[tuple[int, float]] | None = [(step, perf_counter())]

    def update(self, trainer: Trainer, compiled: bool) -> None:
        if self.marks is None:
            return
        self.marks.append((trainer.global_step, perf_counter()))
        waited, timed = self.marks[-1][1] - self.marks[0][1], len(self.marks) - 2
        # The first step warms up, and may compile for a minute. It counts only if there is no time for a second.
        if not ((timed >= 3 and waited >= 10) or (waited >= 25 and timed >= (2 if compiled else 0))):
            return
        steps, seconds = np.diff(self.marks[bool(timed) :], axis=0).T
        self.marks = None
        left = statistics.median_low(seconds / steps) * steps_ahead(self.work, trainer.global_step)
        for timer in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (limit := timer.time_remaining()) is not None:
                left = min(left, limit * min(2, len(self.work)))  # each stage has the whole limit
        if left >= 3600 and trainer.is_global_zero:
            tqdm.write(self._message(left / 3600), sys.stderr)

    def _message(self, hours: float) -> str:
        stages = "pretraining and meta-training" if len(self.work) > 1 else "this run"
        known = self.experiment in recipes.names("experiment")
        shorter = known and recipes.named("experiment", self.experiment).get("shorter")
        return (
            f"At this pace {stages} will take about {hours:,.{int(hours < 10)}f} hours, unless it stops early. "
            "You can interrupt it, and the same command resumes it."
            + (f" A shorter recipe: --experiment {shorter}" if shorter else "")
        )
