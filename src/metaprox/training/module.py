"""The one LightningModule, which trains and evaluates every method."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from typing import Any, Literal, Self

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from metaprox.data.source import TaskSource
from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError, check_positive
from metaprox.methods.base import Method
from metaprox.training import hardware, optimizers, parts
from metaprox.training.datamodule import EpisodeDataModule, Evaluation
from metaprox.training.fixed_features import feature_gatherer, on_features
from metaprox.training.parts import Part
from metaprox.training.scoring import Scorer, as_episode, predict


class MetaLearner(LightningModule):
    """Meta-trains a method on batches of tasks, and logs `train_loss`, `val_mse` or `val_accuracy`, and `test_*`.

    Args:
        spec: The kind and shape of the tasks. By default, those of the Trainer's `EpisodeDataModule`.
        backbone: A network, or what builds one from the shape of an input. By default an MLP, or Conv4 for images.
        method: A name in `conf/method`, a `Method`, or what builds one from the backbone and the spec.
        optimizer: adam, sgd (with Nesterov momentum), muon, or what builds any optimiser from parameters.
        lr: The peak learning rate.
        backbone_lr_factor: Scales the backbone's rate. Set it far below 1 to fine-tune a pretrained one.
        momentum: Of sgd and muon.
        weight_decay: On every parameter but scalars such as λ.
        schedule: How the learning rate falls over the whole of training.
        halve_every: Steps between halvings, in the `halve` schedule.
        warmup: Steps over which the learning rate first rises.
        clip_norm: The largest norm of the meta-gradient.
        compile: Whether to run the backbone through torch.compile in training. By default, where that pays.
        lr_scheduler: In place of `schedule`, what builds any scheduler from the optimiser. It counts steps.
        seed: If given, dropout is a function of it and the step, so that a resumed run repeats the whole one.
        freeze_backbone: Train only the rest of the method. Batch-norm statistics stay as they are too.
        embed_once: Freeze the backbone, embed each image once as evaluation does, and keep the features in the cache.
    """

    method: Method
    hparams: Any

    def __init__(
        self,
        spec: TaskSpec | dict[str, Any] | None = None,
        backbone: Part | None = None,
        method: Part = "metaprox",
        optimizer: Part = "adam",
        lr: float = 1e-3,
        backbone_lr_factor: float = 1.0,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        schedule: Literal["constant", "cosine", "linear", "halve"] = "constant",
        halve_every: int = 2500,
        warmup: int = 0,
        clip_norm: float | None = None,
        compile: bool | None = None,
        lr_scheduler: Part | None = None,
        seed: int | None = None,
        freeze_backbone: bool = False,
        embed_once: bool = False,
    ) -> None:
        super().__init__()
        check_positive("model", lr=lr, halve_every=halve_every, clip_norm=clip_norm)
        if min(backbone_lr_factor, momentum, weight_decay, warmup) < 0:
            raise MetaProxError("--model.backbone_lr_factor, .momentum, .weight_decay and .warmup cannot be negative.")
        given = {"backbone": backbone, "method": method, "optimizer": optimizer, "lr_scheduler": lr_scheduler}
        self._parts: dict[str, Any] = given
        numbers = {"lr": lr, "backbone_lr_factor": backbone_lr_factor, "momentum": momentum, "clip_norm": clip_norm}
        numbers |= {"weight_decay": weight_decay, "halve_every": halve_every, "warmup": warmup, "seed": seed}
        stored = {name: parts.storable(part) for name, part in given.items()}
        choices = {
            "schedule": schedule,
            "compile": compile,
            "freeze_backbone": freeze_backbone,
            "embed_once": embed_once,
        }
        self.save_hyperparameters({"spec": None, **stored, **numbers, **choices})
        self.scorers: dict[int, Scorer] = {}  # of the latest evaluation, one for each loader
        self.last_lr, self._is_frozen = lr, freeze_backbone or embed_once
        self.gather_features: Callable[[Episode], Episode] | None = None  # the data module then serves no images
        self._compiled: list[nn.Module] = []  # in a list, so that its weights are not saved a second time
        if isinstance(method, Method):
            self._adopt(method)
        elif spec is not None:
            self._build(TaskSpec(**spec) if isinstance(spec, dict) else spec)

    def _build(self, spec: TaskSpec) -> None:
        self._adopt(parts.assemble(spec, self._parts["backbone"], self._parts["method"]))

    def _adopt(self, method: Method) -> None:
        self.method, self.hparams.spec = method, asdict(method.spec)
        if self._is_frozen:
            if not method.shares_backbone:
                option = "embed_once" if self.hparams.embed_once else "freeze_backbone"
                raise MetaProxError(f"{type(method).__name__} adapts the backbone. Set --model.{option}=false.")
            method.backbone.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._is_frozen and self.hparams.spec is not None:
            self.backbone.eval()
        return self

    @property
    def backbone(self) -> nn.Module:
        """Where Lightning's `BackboneFinetuning` looks for it."""
        return self.method.backbone

    def _data(self) -> EpisodeDataModule | None:
        with suppress(RuntimeError):  # there is no Trainer
            if isinstance(data := self.trainer.datamodule, EpisodeDataModule):  # type: ignore[attr-defined]
                return data
        return None

    def _require_built(self) -> None:
        if self.hparams.spec is None:
            if (data := self._data()) is None:
                raise MetaProxError(
                    "Without an EpisodeDataModule, say what the tasks are: MetaLearner(TaskSpec(kind, shape)). "
                    "To open a run folder, use metaprox.load."
                )
            self._build(data.spec)

    def configure_callbacks(self) -> list[Callback]:
        self._require_built()  # the one hook before the callbacks' `setup`, where they copy, freeze or prune weights
        return []

    def configure_model(self) -> None:
        self._require_built()  # Lightning also calls this hook when it loads a checkpoint

    def setup(self, stage: str) -> None:
        if data := self._data():
            self.fit_prior(data.source)

    def on_fit_start(self) -> None:
        if self.hparams.embed_once:
            source = data.source if (data := self._data()) else None
            self.gather_features = feature_gatherer(self.method, source, self.device)

    def on_fit_end(self) -> None:
        self.gather_features = None

    def fit_prior(self, source: TaskSource) -> None:
        """A function of the rows and the seed alone, so a resumed run repeats it and saves nothing of any row."""
        if (rows := source.rows_to_fit()) is not None:
            with torch.inference_mode(False):
                source.serve(self.method.fit_prior(rows, self.hparams.seed or 0))

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor, outputs: int | None = None) -> Tensor:
        """Predictions (tasks, queries, outputs)."""
        return self.method(support_x, support_y, query_x, outputs)

    # Optimising

    def configure_optimizers(self) -> Any:
        settings, trainer, chosen = self.hparams, self.trainer, self._parts["optimizer"]
        if chosen in optimizers.NAMES:
            groups = optimizers.parameter_groups(self.method, settings.backbone_lr_factor, settings.weight_decay)
            # Fused optimisers unscale float16 gradients themselves, too late for clipping.
            fused = trainer.precision != "16-mixed" and not trainer.gradient_clip_val
            optimizer = optimizers.named(chosen, groups, settings.lr, settings.momentum, fused)
        else:
            groups = optimizers.parameter_groups(self.method, settings.backbone_lr_factor, None)
            optimizer = parts.maker("optimizer", chosen)(groups)
        for group in optimizer.param_groups:
            group["lr"] *= group["factor"]
        self._steps = trainer.estimated_stepping_batches
        if self._parts["lr_scheduler"] is not None:
            scheduler = parts.maker("lr_scheduler", self._parts["lr_scheduler"])(optimizer)
        elif settings.schedule != "constant" or settings.warmup:
            scheduler = LambdaLR(optimizer, self.schedule())
        else:
            return optimizer
        when: dict[str, Any] = {"interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):  # it steps after each validation, and Lightning only saves it
            when = {"interval": "epoch", "frequency": 2**62, "monitor": self._monitor(scheduler)}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **when}}

    def schedule(self) -> Any:
        """The factor on the learning rate, as a function of the step."""
        settings, steps = self.hparams, self.trainer.estimated_stepping_batches
        return optimizers.schedule(settings.schedule, steps, settings.halve_every, settings.warmup)

    def _monitor(self, scheduler: ReduceLROnPlateau) -> str:
        return getattr(scheduler, "monitor", f"val_{self.method.objective.metric}")  # Lightning's subclass has one

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if limit := self.hparams["clip_norm"]:
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            nn.utils.clip_grad_norm_(parameters, limit, foreach=True)

    # Training

    def on_train_start(self) -> None:
        # Inner loops differentiate twice, which compiled code cannot.
        steps = self._steps - self.global_step
        learns = self.method.shares_backbone and any(part.requires_grad for part in self.method.backbone.parameters())
        if learns and hardware.should_compile(self.hparams.compile, self.device, steps):
            self._compiled = [torch.compile(self.method.backbone, dynamic=False)]  # type: ignore[list-item]

    def on_train_end(self) -> None:
        self._compiled = []

    @property
    def compiled(self) -> bool:
        return bool(self._compiled)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if batch_idx % self.trainer.accumulate_grad_batches == 0:
            self.begin_step(self.global_step, self.global_rank, hardware.generator(self.device))
            self.note_rate()

    def begin_step(self, step: int, rank: int, generator: torch.Generator) -> None:
        if (seed := self.hparams["seed"]) is not None:
            generator.manual_seed(hash((seed, step, rank)))
        self.method.set_progress(step / self._steps)

    def note_rate(self) -> None:
        self.last_lr = float(max(group["lr"] for group in self.trainer.optimizers[0].param_groups))

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        loss = self.loss(as_episode(batch, self.method))
        self.log("train_loss", loss.detach(), prog_bar=True, batch_size=1)
        if (self.global_step + 1) % max(1, self.trainer.log_every_n_steps) == 0:  # type: ignore[attr-defined]
            self.log_dict({"lr": self.last_lr, **self.method.diagnostics()}, batch_size=1)
        return loss

    def loss(self, episode: Episode) -> Tensor:
        method = self.method
        if self.gather_features:
            with on_features(method):
                return method.loss(episode)
        if not self._compiled:
            return method.loss(episode)
        eager, method.backbone = method.backbone, self._compiled[0]  # evaluation has too many batch sizes to compile
        try:
            return method.loss(episode)
        finally:
            method.backbone = eager

    # Evaluating

    def on_validation_epoch_start(self) -> None:
        self.scorers = {}
        if self.trainer.world_size > 1:  # all ranks must score the batch-norm statistics that will be saved
            for buffer in self.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def on_test_epoch_start(self) -> None:
        self.scorers = {}

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx, nullcontext())

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx, hardware.true_float32(self.device))  # the same score on any hardware

    def _score(self, batch: Any, loader: int, precision: Any) -> None:
        if self.trainer.received_sigterm:  # Lightning looks only between training batches
            raise SIGTERMException
        is_kept = self.hparams.embed_once and isinstance(batch, Evaluation)
        with (
            precision,
            on_features(self.method) if is_kept else nullcontext(),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            if loader not in self.scorers:
                self.scorers[loader] = Scorer(self.method, batch)
            self.scorers[loader].add(batch)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        with torch.inference_mode(False), torch.no_grad():
            return predict(self.method, as_episode(batch, self.method))

    def on_validation_epoch_end(self) -> None:
        scores = self._log_scores("val")
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            for scheduler in (config.scheduler for config in self.trainer.lr_scheduler_configs):
                if isinstance(scheduler, ReduceLROnPlateau):
                    known: dict[str, Any] = {**self.trainer.callback_metrics, **scores}
                    if (name := self._monitor(scheduler)) not in known:
                        raise MetaProxError(f"The scheduler monitors {name}. The choices: {', '.join(known)}.")
                    scheduler.step(float(known[name]))

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, stage: str) -> dict[str, float]:
        scores: dict[str, float] = {}
        for loader, scorer in self.scorers.items():
            scorer.finish()
            summary, suffix = scorer.summary, f"/dataloader_idx_{loader}" if len(self.scorers) > 1 else ""
            values = {f"{stage}_{self.method.objective.metric}": summary["mean"], f"{stage}_ci95": summary["ci95"]}
            values[f"{stage}_log_loss"] = scorer.log_loss
            values["solver_residual"] = scorer.solver_residual if stage == "val" else None
            scores |= {name + suffix: value for name, value in values.items() if value is not None}
        for name, value in scores.items():
            self.log(name, value, prog_bar=self.method.objective.metric in name, sync_dist=True)
        return scores
