"""MetaProx (Jiang et al., 2021, Algorithm 3), and the methods that it contains as special cases."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from metaprox import solvers
from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError, check_positive
from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.nn.balanced import Balanced
from metaprox.nn.centring import TrainingMean
from metaprox.nn.kernels import KERNELS, Linear
from metaprox.nn.priors import PRIORS, Prior

# The parser tries these first. Otherwise it would search every module class for the name, at every start.
KernelName = Literal["linear", "cosine", "rbf"]
PriorName = Literal["zero", "linear", "conditioned", "refined", "centroid", "recall", "centroid_matrix"]
SOLVERS = {"square": solvers.ridge_dual, "cross_entropy": solvers.softmax_dual, "hinge": solvers.svm_dual}


def _part(option: str, given: Any, by_name: Mapping[str, Callable[..., nn.Module]], *arguments: Any) -> Any:
    """A module as it is, or else the one that a short name or a class builds from `arguments`."""
    if isinstance(given, nn.Module):
        return given
    if isinstance(given, str) and given not in by_name:
        raise MetaProxError(f"--model.method.{option} is a class or one of {', '.join(by_name)}, not {given!r}.")
    return by_name.get(given, given)(*arguments)


class Proximal(EmbeddingMethod):
    """Minimises Σ loss(f(z_i), y_i) + λ/2 ‖f − f_θ‖² exactly, which gives f = f_θ + k(·, Z) A.

    Args:
        loss: The base learner's loss.
        kernel: A name, or a module that maps (tasks, n, d) and (tasks, m, d) to (tasks, n, m).
        prior: f_θ: a name, a `Prior` or its class.
        lam: λ, the strength of the pull towards the prior.
        learn_lam: Whether λ is meta-learned, starting from `lam`.
        prior_weight: Where the weight of a centroid prior starts.
        scale: Where the learned factor on query logits starts, in classification.
        centre: Subtract the mean embedding of the training data, or of each task's support and queries (transductive).
        mirror: In evaluation, average the embeddings of each image and its mirror image.
        gram_ridge: A multiple of the identity added to the support kernel matrix, as MetaOptNet-SVM does.
        label_smoothing: Of the query loss, in classification.
    """

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        loss: Literal["square", "cross_entropy", "hinge"] = "square",
        kernel: KernelName | nn.Module | str = "linear",
        prior: PriorName | Callable[[int, TaskSpec, float], Prior] | Prior | str = "linear",
        lam: float = 1.0,
        learn_lam: bool = False,
        prior_weight: float = 1.0,
        scale: float = 10.0,
        centre: Literal["none", "training", "transductive"] = "none",
        mirror: bool = False,
        gram_ridge: float = 0.0,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(backbone, spec, mirror)
        if spec.kind == "regression" and loss != "square":
            raise MetaProxError(f"The {loss} loss is for classification, and these tasks are regression.")
        check_positive("model.method", lam=lam, scale=scale)
        self.base_loss, self.gram_ridge, self.label_smoothing = loss, gram_ridge, label_smoothing
        self.kernel = _part("kernel", kernel, KERNELS, self.features)
        self.prior = _part("prior", prior, PRIORS, self.features, spec, prior_weight)
        self.fixed_lam = lam
        self.log_lam = nn.Parameter(torch.tensor(math.log(lam))) if learn_lam else None
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale))) if spec.kind == "classification" else None
        self.centring = TrainingMean(self.features) if centre == "training" else None
        self.transductive = centre == "transductive"

    @property
    def lam(self) -> Tensor | float:
        return self.fixed_lam if self.log_lam is None else self.log_lam.exp()

    def embed(self, x: Tensor) -> Tensor:
        z = super().embed(x)
        return z if self.centring is None else self.centring(z)

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        if not self.transductive:
            return self._solve(support_z, support_y, outputs)

        def predict(query_z: Tensor) -> Tensor:
            mean = torch.cat([support_z, query_z], dim=1).mean(1, keepdim=True)
            return self._solve(support_z - mean, support_y, outputs)(query_z - mean)

        return predict

    def solve_beside(self, known: Tensor, z: Tensor, labels: Tensor, outputs: int) -> Predictor:
        """Like `solve`, where the prior has a further term, whose logits on the support set are `known`.

        The result leaves that term out: add its logits on the queries.
        """
        return self._solve(z, labels, outputs, known / self._scaled(z.new_ones(())))

    def _solve(self, z: Tensor, labels: Tensor, outputs: int, known: Tensor | None = None) -> Predictor:
        targets = self.objective.targets(labels, outputs).to(z.dtype)
        prior = self.prior(z, targets, self.kernel)
        values = prior(z) if known is None else prior(z) + known
        if self.base_loss == "square" and type(self.kernel) is Linear and z.shape[1] > z.shape[2]:
            weights = solvers.ridge_primal(z, values, targets, self.lam + self.gram_ridge)  # the smaller system
            return lambda query_z: self._scaled(prior(query_z).baddbmm(query_z, weights))
        coefficients = SOLVERS[self.base_loss](self._gram(z), self._start(values, targets), targets, self.lam)
        return lambda query_z: self._scaled(prior(query_z).baddbmm(self.kernel(query_z, z), coefficients))

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        if isinstance(self.prior, Prior):  # one that a user put in `PRIORS` may be any module
            self.prior.inherit(weights, self.backbone)

    def learned_prior(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor | None:
        if self.transductive or not list(self.prior.parameters()):
            return None
        targets = self.objective.targets(support_y, self.spec.outputs).to(support_x.dtype)
        return self.prior(self.embed(support_x), targets, self.kernel)(self.embed(query_x))

    def allow_unequal_shots(self, trained: bool = True) -> None:
        plain = type(self) is Proximal and not (self.transductive or self.gram_ridge)
        if plain and self.base_loss == "cross_entropy" and Balanced.suits(self.prior, self.kernel):
            self.prior = Balanced(self.prior, relative=trained)

    def _start(self, values: Tensor, targets: Tensor) -> Tensor:
        """Offset by the log of each class's size, the fit need not learn how common the classes are."""
        return values + targets.sum(1, keepdim=True).log() if isinstance(self.prior, Balanced) else values

    def _gram(self, z: Tensor) -> Tensor:
        gram = self.kernel(z, z)
        return gram + self.gram_ridge * torch.eye(z.shape[1], device=z.device) if self.gram_ridge else gram

    def _scaled(self, values: Tensor) -> Tensor:
        return values if self.log_scale is None else values * self.log_scale.exp()

    def loss(self, episode: Episode) -> Tensor:
        predictions = self(episode.support_x, episode.support_y, episode.query_x, episode.outputs)
        return self.objective.loss(predictions, episode.query_y, self.label_smoothing)

    def residual(self, support_z: Tensor, support_y: Tensor, outputs: int) -> float:
        targets = self.objective.targets(support_y, outputs).to(support_z.dtype)
        prior = self.prior(support_z, targets, self.kernel)
        problem = (self._gram(support_z), self._start(prior(support_z), targets), targets, self.lam)
        return solvers.residual(self.base_loss, *problem, SOLVERS[self.base_loss](*problem))

    @torch.no_grad()
    def diagnostics(self) -> dict[str, float]:
        values = {"lam": float(self.lam)}
        if weights := [weight.flatten() for weight in self.prior.parameters()]:
            flat = torch.cat(weights)
            values["prior_weight"] = float(flat if len(flat) == 1 else flat.norm())
        if self.log_scale is not None:
            values["scale"] = float(self.log_scale.exp())
        return values
