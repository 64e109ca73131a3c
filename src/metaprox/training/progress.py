"""A progress bar that counts optimiser steps."""

import sys
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from tqdm.auto import tqdm

from metaprox.training.recorder import Recorder


class StepBar(ProgressBar):
    def __init__(self, recorder: Recorder | None = None) -> None:
        super().__init__()
        self.recorder = recorder
        self.shown = True
        self.rows_seen = 0
        self.shown_values: dict[str, float] = {}

    def disable(self) -> None:
        self.shown = False

    def enable(self) -> None:
        self.shown = True

    def _open(self, name: str, unit: str, total: float, initial: int = 0) -> None:
        interval = 0.2 if sys.stderr.isatty() else 10  # a log file keeps every redraw
        self.bar = tqdm(
            desc=name, unit=unit, total=total, initial=initial, disable=not self.shown, mininterval=interval
        )

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.step = trainer.global_step
        self._open("train", "step", trainer.max_steps, initial=self.step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.recorder and len(self.recorder.rows) != self.rows_seen:
            rows = self.recorder.rows
            latest = {name: value for row in rows[max(self.rows_seen - 1, 0) :] for name, value in row.items()}
            self.shown_values |= {name: latest[name] for name in latest.keys() & _SHOWN}
            self.bar.set_postfix(dict(sorted(self.shown_values.items())), refresh=False)
            self.rows_seen = len(rows)
        self.bar.update(trainer.global_step - self.step)
        self.step = trainer.global_step

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self._open("test", "batch", trainer.num_test_batches[0])

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def teardown(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    on_exception = teardown


_SHOWN = {"train_loss", "val_mse", "val_accuracy"}
