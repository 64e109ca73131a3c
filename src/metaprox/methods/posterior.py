"""MetaProx for tables: the same exact solve, read as a Gaussian process so that each query also gets a variance."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from metaprox import solvers
from metaprox.episode import Episode, Rows, TaskSpec
from metaprox.errors import MetaProxError
from metaprox.methods.base import SPREAD, EmbeddingMethod, Predictor
from metaprox.nn.blend import BlendedPrior
from metaprox.nn.experts import Point
from metaprox.nn.folded import Folded, Setting
from metaprox.nn.seen_rows import SeenRows
from metaprox.nn.sumkernel import SumKernel, Terms

_FREEDOM = 6  # of the Student-t likelihood that training gives the queries
_FOCUS = 0.75  # 0 trains on that likelihood alone, and 1 weighs the queries as the squared error does
_ROWS_THAT_COUNT = 20  # in one task, against the prior on the settings
_LOGIT_NOISE = 5.0  # a label says about as much of its logit as a measurement with this variance


class Described(NamedTuple):
    """Points, with the prior's outputs and the kernel's terms there."""

    point: Point
    prior: Tensor
    terms: Terms


class Solution(NamedTuple):
    coefficients: Tensor  # A
    lower: Tensor  # the Cholesky factor of the kernel matrix plus noise
    noise: Tensor
    misfit: Tensor  # the rows' squared distance from the prior, which should be about their number


class Posterior(EmbeddingMethod):
    """Solves `Proximal`'s problem with a blend of plain models as the prior, a sum of kernels, and a λ for each row.

    The loss is the square loss for values, and cross-entropy for classes. It needs a table with `--data.folds`.

    Args:
        robust: Whether a support row that the others cannot explain counts less.
    """

    gives_spread = True
    keeps_support = False
    seen: SeenRows | None = None  # a finished run's

    def __init__(self, backbone: nn.Module, spec: TaskSpec, robust: bool = True) -> None:
        if not spec.folds:
            raise MetaProxError("This method is for a table with --data.folds of 2 or more.")
        if list(backbone.parameters()):
            raise MetaProxError("This method takes no backbone. Use one with --experiment table_network.")
        super().__init__(backbone, spec)
        prior, self.robust, self.of_classes = BlendedPrior(spec), robust, spec.kind == "classification"
        self.kernel, self.prior = SumKernel(prior.experts), prior
        self.features, self._evidence = sum(prior.experts.sizes), 1
        self.settings = Folded(
            spec.folds,
            outliers=Setting([math.log(0.1)] * 2),
            freedom=Setting([math.log(8)]),
            level=Setting([0.0], 0.3 if self.of_classes else 1.0),
        )

    def fit_prior(self, rows: Rows, seed: int) -> Tensor:
        self._evidence = int(rows.tasks.bincount().clamp(max=_ROWS_THAT_COUNT).sum())
        return self.prior.experts.fit(rows, seed)

    def pooled(self, x: Tensor) -> Tensor:
        return self.prior.pooled(self.embed(x))

    def embed(self, x: Tensor) -> Tensor:
        if x.shape[-1] == self.features:  # as `fit_prior` embedded it
            return x
        return self.prior.experts(x.flatten(0, 1).to(self.settings.moves.dtype)).reshape(*x.shape[:2], self.features)

    def _describe(self, z: Tensor, shots: int, origin: Tensor | None) -> Described:
        point = self.prior.experts.split(z)
        blend = self.prior(point, shots)
        terms = self.kernel(point, blend.detach().mean(-1, keepdim=True), point.time if origin is None else origin)
        return Described(point, self.prior.as_outputs(blend).double(), terms)

    def _origin(self, z: Tensor) -> Tensor | None:
        return self.prior.experts.split(z).time.amax(1, keepdim=True) if z.shape[1] else None

    def head(self, support_z: Tensor, support_y: Tensor, query_z: Tensor, outputs: int) -> Tensor:
        """In training, with exact variances, and with support and queries described in one pass."""
        if not self.training:
            return self.solve(support_z, support_y, outputs)(query_z)
        sizes = [support_z.shape[1], query_z.shape[1]]
        point, prior, terms = self._describe(torch.cat([support_z, query_z], 1), sizes[0], self._origin(support_z))
        own, (known, asked) = self.settings(point.fold), terms.split(sizes)
        query = Described(self.prior.experts.split(query_z), prior[:, sizes[0] :], asked)
        if not sizes[0]:
            return self._outputs(query, own, outputs)
        solution = self._solution(prior[:, : sizes[0]], known, support_y, own)
        scale = self._scale(solution.misfit, support_y, own)
        cross = asked.factors(later=True) @ known.factors(later=False).mT
        explained = torch.linalg.solve_triangular(solution.lower, cross.mT, upper=False).square().sum(1)[..., None]
        return self._outputs(query, own, outputs, cross @ solution.coefficients, explained, scale)

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        """No query may be earlier than a support row.

        An exact variance dips at each support row, and would give the rows away. This one is exact for a query at the
        rows' mean features, at any time, and grows with the distance from them as the rows' own left-out variances do.
        """
        shots, origin = support_y.shape[1], self._origin(support_z)
        if not shots:

            def alone(query_z: Tensor) -> Tensor:
                query = self._describe(query_z, 0, None)
                return self._outputs(query, self.settings(query.point.fold), outputs)

            return alone
        point, prior, terms = self._describe(support_z, shots, origin)
        own, factors, static = self.settings(point.fold), terms.factors(later=False), self.kernel.static_features
        coefficients, lower, noise, misfit = self._solution(prior, terms, support_y, own)
        if self.seen:
            misfit = misfit * self.seen.factor(_rows(point, support_y))
        scale = self._scale(misfit, support_y, own)
        weights, inverse = factors.mT @ coefficients, torch.cholesky_inverse(lower)
        unit = factors[..., :static] / terms.size
        centre = unit.mean(1, keepdim=True)
        reduced = torch.cat([factors[..., :static] @ centre.mT, factors[..., static:]], -1)
        precision = reduced.mT @ inverse @ reduced
        left_out = (1 / inverse.diagonal(dim1=1, dim2=2)[..., None] - noise).relu() / terms.size.square()
        scatter = (unit - centre).square().sum((1, 2), keepdim=True) * shots / max(1, shots - 1) ** 2
        unexplained = (left_out.mean(1, keepdim=True) / scatter.clamp(min=1e-12)).clamp(max=1)

        def predict(query_z: Tensor) -> Tensor:
            query = self._describe(query_z, shots, origin)
            later, size = query.terms.factors(later=True), query.terms.size
            features, usual, rest = later[..., :static], size * centre, torch.cat([size, later[..., static:]], -1)
            explained = features.square() - usual.square() - unexplained * (features - usual).square()
            explained = explained.sum(-1, keepdim=True) + (rest @ precision * rest).sum(-1, keepdim=True)
            return self._outputs(query, own, outputs, later @ weights, explained, scale)

        return predict

    def _solution(self, prior: Tensor, terms: Terms, labels: Tensor, own: dict[str, Tensor]) -> Solution:
        gram, targets = terms.gram(), self.objective.targets(labels, self.spec.outputs).double()
        if self.of_classes:  # halved, so that the difference of two logits has the whole kernel
            coefficients = solvers.softmax_dual(gram / 2, prior, targets, 1.0) / 2
            noise = _LOGIT_NOISE * terms.noise
            return Solution(coefficients, _factorise(gram, noise), noise, torch.ones(()))
        residuals, noise = targets - prior, terms.noise
        if self.robust:
            precision = torch.linalg.inv_ex(_with_noise(gram, noise))[0]
            surprise = precision @ residuals / precision.diagonal(dim1=1, dim2=2)[..., None].sqrt()  # each left out
            noise = noise * (1 + torch.where(surprise > 0, *own["outliers"].exp().split(1, -1)) * surprise.square())
        coefficients = torch.cholesky_solve(residuals, lower := _factorise(gram, noise))
        return Solution(coefficients, lower, noise, residuals.mT @ coefficients)

    def _scale(self, misfit: Tensor, labels: Tensor, own: dict[str, Tensor]) -> Tensor | float:
        """As in a Student-t process, a task whose rows scatter widely gets wide intervals. So may a high one."""
        if self.of_classes:
            return 1.0
        freedom, floor = own["freedom"].exp(), self.prior.experts.floor
        height = (labels.double().mean(1)[:, None, None] - floor).clamp(min=0.1, max=20) / (0.1 - floor)
        return (freedom + misfit) / (freedom + labels.shape[1]) * height ** own["level"]

    def _outputs(
        self,
        query: Described,
        own: dict[str, Tensor],
        outputs: int,
        shift: Tensor | float = 0.0,
        explained: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
    ) -> Tensor:
        """From what the support rows add to the prior's mean, and take from its variance."""
        point, mean, variance = query.point, query.prior + shift, (query.terms.diagonal() - explained).relu()
        if self.of_classes:  # the probit approximation to an average over the logits
            mean = mean * own["level"].exp() / (1 + math.pi / 8 * (variance + point.doubt)).sqrt()
        elif outputs == SPREAD:
            noise = query.terms.noise * scale
            mean = torch.cat([mean, variance * scale + noise + point.doubt, noise * point.ahead], -1)
        return mean.to(point.time.dtype)

    def fitted(self, support_x: Tensor, support_y: Tensor, outputs: int) -> Tensor:
        (point, prior, terms), solution = self._solved(support_x, support_y)
        return (prior + terms.gram() @ solution.coefficients).to(point.time.dtype)

    def _solved(self, x: Tensor, y: Tensor) -> tuple[Described, Solution]:
        point, prior, terms = known = self._describe(z := self.embed(x), x.shape[1], self._origin(z))
        return known, self._solution(prior, terms, y, self.settings(point.fold))

    def seen_rows(self, z: Tensor, labels: Tensor, held_out: Episode, as_saved: Episode) -> SeenRows:
        """From all training rows as `fit_prior` embedded them, and some tasks both so embedded and raw."""
        honest, flattered = (self._solved(*episode[:2])[1].misfit.sum() for episode in (held_out, as_saved))
        optimism = ((honest + 1e-9) / (flattered + 1e-9)).clamp(min=1)
        return SeenRows.of(_rows(self.prior.experts.split(z), labels), optimism)

    def loss(self, episode: Episode) -> Tensor:
        penalty = sum(part.settings.penalty() for part in (self, self.prior, self.kernel)) / self._evidence
        if self.of_classes:
            return super().loss(episode) + penalty
        mean, variance, _ = self(*episode[:3], SPREAD).unbind(-1)
        errors = (episode.query_y - mean).square() / variance
        losses = (variance.log() + (_FREEDOM + 1) * (errors / (_FREEDOM - 2)).log1p()) / 2
        weights = variance.detach() ** _FOCUS
        return (losses * weights).sum() / weights.sum() + penalty

    def learned_prior(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        return self.prior.as_outputs(self.prior(self.prior.experts.split(self.embed(query_x)), support_x.shape[1]))


def _rows(point: Point, labels: Tensor) -> Tensor:
    return torch.cat([point.inputs, labels[..., None]], -1)


def _with_noise(gram: Tensor, noise: Tensor) -> Tensor:
    rounding = 1e-12 * gram.detach().diagonal(dim1=1, dim2=2)
    return gram + torch.diag_embed(noise[..., 0] + rounding)


def _factorise(gram: Tensor, noise: Tensor) -> Tensor:
    return torch.linalg.cholesky_ex(_with_noise(gram, noise))[0]
