"""What every method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar

import torch
from torch import Tensor, nn

from metaprox.episode import Episode, Rows, TaskSpec
from metaprox.errors import MetaProxError
from metaprox.nn.backbones import count_features
from metaprox.objectives import OBJECTIVES

Predictor = Callable[[Tensor], Tensor]
"""An adapted model: maps queries (tasks, m, ...) to predictions (tasks, m, outputs)."""

SPREAD = 3
"""A mean, its variance, and how much that grows for each unit of drift that training could not see."""


class Method(nn.Module, ABC):
    """Maps a support set and query inputs to predictions. Keeps no task state and never sees query labels."""

    kinds: ClassVar[tuple[str, ...]] = ("regression", "classification")
    shares_backbone: ClassVar[bool] = False  # whether it is an `EmbeddingMethod`, the same network for every task
    transductive = False  # whether a query's prediction depends on the other queries
    keeps_support = True  # whether what `adapt` returns may hold a vector for each support point
    gives_spread = False  # whether, asked for `SPREAD` outputs in regression, it gives them

    def __init__(self, backbone: nn.Module, spec: TaskSpec) -> None:
        super().__init__()
        if spec.kind not in self.kinds:
            raise MetaProxError(f"{type(self).__name__} is for {self.kinds[0]}, and these tasks are {spec.kind}.")
        self.backbone = backbone
        self.spec = spec
        self.objective = OBJECTIVES[spec.kind]
        self.features = count_features(backbone, spec.input_shape)

    @abstractmethod
    def adapt(self, support_x: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        """Solve each task of the batch. Works under `no_grad`, but not under `inference_mode`."""

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor, outputs: int | None = None) -> Tensor:
        return self.adapt(support_x, support_y, outputs or self.spec.outputs)(query_x)

    def loss(self, episode: Episode) -> Tensor:
        """A scalar whose gradient is the meta-gradient, averaged over the tasks."""
        predictions = self(episode.support_x, episode.support_y, episode.query_x, episode.outputs)
        return self.objective.loss(predictions, episode.query_y)

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        """Given all the weights of the run whose backbone this one starts from, or none if there is no such run."""

    def fit_prior(self, rows: Rows, seed: int) -> Tensor:
        """Given all rows of a source with folds, before it is used. Returns them as `TaskSource.serve` takes them."""
        raise MetaProxError(f"{type(self).__name__} cannot cross-validate. Set --data.folds=0.")

    def pooled(self, x: Tensor) -> Tensor | None:
        """The outputs of one linear model for all tasks, if the method holds one."""
        return None

    def fitted(self, support_x: Tensor, support_y: Tensor, outputs: int) -> Tensor:
        """The adapted model's outputs at its own support points."""
        return self.adapt(support_x, support_y, outputs)(support_x)

    def learned_prior(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor | None:
        """What the method would predict before it fits the support points, if it learns such a function."""
        return None

    def stages(self) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor, int], Predictor]]:
        """`adapt` in two parts: what each point goes through whatever its task, and what adapts on the results."""
        return nn.Identity(), self.adapt

    def set_progress(self, share: float) -> None:
        """Told before each training step what share of the steps is done."""

    def allow_unequal_shots(self) -> None:
        """Told, before it predicts for a user, that classes may have unequal numbers of examples."""

    def diagnostics(self) -> dict[str, float]:
        """Numbers worth logging beside the loss."""
        return {}


class EmbeddingMethod(Method):
    """A method whose backbone is the same for every task, so that evaluation can embed each input once."""

    shares_backbone = True
    takes_features = False  # whether its inputs have been through `extract` already

    def __init__(self, backbone: nn.Module, spec: TaskSpec, mirror: bool = False) -> None:
        super().__init__(backbone, spec)
        self.use_mirror(mirror)

    def use_mirror(self, mirror: bool) -> None:
        if mirror and len(self.spec.input_shape) != 3:
            raise MetaProxError("--model.method.mirror is for images.")
        self.mirror = mirror

    @abstractmethod
    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        """Like `adapt`, on embeddings (tasks, n, features). Called with autocast off."""

    def residual(self, support_z: Tensor, support_y: Tensor, outputs: int) -> float | None:
        """How far the base learner's solution is from optimal, if it has a solver."""
        return None

    def describe(self, x: Tensor) -> Tensor:
        """(batch, ...) to (batch, features): the backbone, and any pooling that the method adds to it."""
        return self.backbone(x)

    def embed(self, x: Tensor) -> Tensor:
        """(tasks, n, ...) to (tasks, n, features). A method may go on to centre or scale what `extract` gives."""
        return x if self.takes_features else self.extract(x)

    def extract(self, x: Tensor) -> Tensor:
        """The network's features, in the precision of the inputs whatever autocast does."""
        z = self.describe(x.flatten(0, 1)).to(x.dtype)
        if self.mirror and not self.training:
            z = (z + self.describe(x.flatten(0, 1).flip(-1))) / 2
        return z.reshape(*x.shape[:2], z.shape[1])

    def stages(self) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor, int], Predictor]]:
        return self.embed, self.solve

    def head(self, support_z: Tensor, support_y: Tensor, query_z: Tensor, outputs: int) -> Tensor:
        """Predictions from embeddings."""
        with _full_precision(support_z):
            return self.solve(support_z, support_y, outputs)(query_z)

    def adapt(self, support_x: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        support_z = self.embed(support_x)
        with _full_precision(support_z):
            solved = self.solve(support_z, support_y, outputs)

        def predict(query_x: Tensor) -> Tensor:
            query_z = self.embed(query_x)
            with _full_precision(query_z):
                return solved(query_z)

        return predict

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor, outputs: int | None = None) -> Tensor:
        embeddings = self.embed(torch.cat([support_x, query_x], dim=1))
        support_z, query_z = embeddings.split_with_sizes([support_x.shape[1], query_x.shape[1]], 1)
        return self.head(support_z, support_y, query_z, outputs or self.spec.outputs)


def _full_precision(z: Tensor) -> AbstractContextManager[object]:
    device = z.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()
