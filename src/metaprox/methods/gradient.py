"""What the methods that adapt by gradient steps share."""

from abc import abstractmethod
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError, check_positive
from metaprox.methods.base import Method, Predictor
from metaprox.nn.strided import task_net
from metaprox.solvers.descent import Rescaling, descend


def task_losses(predictions: Tensor, labels: Tensor) -> Tensor:
    """Each task's mean square error, or its mean cross-entropy if the labels are integers."""
    if labels.is_floating_point():
        return F.mse_loss(predictions.squeeze(-1), labels, reduction="none").mean(-1)
    return F.cross_entropy(predictions.mT, labels, reduction="none").mean(-1)


def _batches(x: Tensor, size: int) -> Iterator[Tensor]:
    """Which points each step takes. None comes again until too few are left."""
    while True:
        yield from torch.randperm(x.shape[1], device=x.device).unfold(0, size, size)


def check_ways(method: Method, outputs: int) -> None:
    if outputs != method.spec.outputs:
        raise MetaProxError(
            f"{type(method).__name__} has a head for {method.spec.outputs} classes, and this task has {outputs}. "
            f"Use {method.spec.outputs} ways in training (--data.train_ways) and test alike, or a method that takes "
            "any number, such as metaprox or protonet."
        )


class GradientMethod(Method):
    """Adapts the backbone and a linear head to each task, by gradient steps from a learned start.

    Subclasses differ in their `meta_gradient`. Batch norm normalises queries with the statistics of the support set,
    or with those of the queries if `transductive`.
    """

    lam = 0.0  # the weight of the inner problem's proximal term
    keeps_support = False

    def __init__(
        self, backbone: nn.Module, spec: TaskSpec, steps: int, test_steps: int | None, rate: float, transductive: bool
    ) -> None:
        super().__init__(backbone, spec)
        check_positive("model.method", steps=steps, test_steps=test_steps, rate=rate)
        self.steps, self.test_steps, self.rate = steps, test_steps or steps, rate
        self.output = nn.Linear(self.features, spec.outputs)
        self.net = task_net(spec.input_shape, backbone, self.output)
        self.transductive = transductive and self.net.has_norm

    @abstractmethod
    def meta_gradient(self, start: Tensor, episode: Episode) -> tuple[Tensor, Tensor]:
        """Each task's loss (tasks,) and its meta-gradient with respect to `start` (tasks, size)."""

    def rescaling(self) -> Rescaling | None:
        """What the inner optimiser does to each gradient, if it is not plain descent. A new one for each loop."""
        return None

    def tune(
        self,
        start: Tensor,
        x: Tensor,
        y: Tensor,
        *,
        batch: int | None = None,
        rescaling: Rescaling | None = None,
        differentiable: bool = False,
    ) -> Tensor:
        """The weights after the inner loop on `x` and `y`, or on another `batch` of their points in each step."""
        sampled = batch is not None and batch < x.shape[1]
        batches = _batches(x, batch or 0)

        def losses(weights: Tensor) -> Tensor:
            if not sampled:
                return task_losses(self.net(weights, x), y)
            drawn = next(batches)
            return task_losses(self.net(weights, x[:, drawn]), y[:, drawn])

        return descend(
            losses,
            start,
            self.steps if self.training else self.test_steps,
            self.rate,
            lam=self.lam,
            rescaling=rescaling,
            # Cross-entropy and Adam take bounded steps, and the losses of different draws cannot be compared.
            backtrack=self.spec.kind == "regression" and rescaling is None and not sampled,
            differentiable=differentiable,
        )

    def predictor(self, weights: Tensor, support_x: Tensor) -> Predictor:
        moments = None if self.transductive else self.net.moments(weights, support_x)
        return lambda query_x: self.net(weights, query_x, moments)

    def query_losses(self, weights: Tensor, episode: Episode) -> Tensor:
        return task_losses(self.predictor(weights, episode.support_x)(episode.query_x), episode.query_y)

    def adapt(self, support_x: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        """The adapted weights are constants: meta-gradients come from `loss`."""
        check_ways(self, outputs)
        start = self.net.start().detach()
        chunk = self.net.tasks_at_once(support_x)
        parts = zip(support_x.split(chunk), support_y.split(chunk), strict=True)
        weights = torch.cat([self.tune(start.expand(len(x), -1), x, y, rescaling=self.rescaling()) for x, y in parts])
        return self.predictor(weights, support_x)

    def loss(self, episode: Episode) -> Tensor:
        check_ways(self, episode.outputs)
        start, tasks = self.net.start(), len(episode.support_x)
        value, gradient = start.new_zeros(()), torch.zeros_like(start)
        # Each chunk's graph is freed before the next is built, so that memory does not grow with the tasks.
        with torch.enable_grad():
            for part in episode.split(self.net.tasks_at_once(episode.support_x)):
                starts = start.detach().expand(len(part.support_x), -1).requires_grad_()
                losses, gradients = self.meta_gradient(starts, part)
                value += losses.detach().sum()
                gradient += gradients.detach().sum(0)
        self.net.tick(episode.support_x[0, :2])
        return (value + ((start - start.detach()) * gradient).sum()) / tasks
