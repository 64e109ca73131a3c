"""Fitting a table's plain models once for each fold of tasks, so that each row gets values that never saw its task."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from metaprox.episode import Rows, TaskSpec
from metaprox.nn.trees import DEPTH

Array = NDArray[Any]

_RUN = 10  # in time, a task's level is taken to hold for this many rows
_PENALTIES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)  # for each row
_MOST_ROUNDS, _MOST_TREES, _MOST_BOOSTED_CLASSES, _PATIENCE = 250, 1500, 30, 12
_BOOSTING = {"objective": "none", "learning_rate": 0.15, "num_leaves": 20, "max_depth": DEPTH, "min_data_in_leaf": 10}
_BOOSTING |= {"feature_fraction_bynode": 0.6, "use_missing": False, "feature_pre_filter": False}
_BOOSTING |= {"force_col_wise": True, "deterministic": True, "num_threads": 1, "verbose": -1}
_TREE_BLUR = 0.7  # beside the network's, and only on the numbers of the trees that are fitted across tasks
_LEAN = 20.0  # the precision of a prior on each share
_NETWORK_STEPS, _NETWORK_CHECKS, _PAIRS, _AVERAGED_STEPS = 300, 10, 96, 25
_NETWORK_RATE, _NETWORK_DECAY = 0.02, 0.3


class Runs:
    """Consecutive rows that share a level."""

    def __init__(self, names: Array) -> None:
        self.names, self.starts = names, np.flatnonzero(np.diff(names, prepend=-1))
        self.sizes = np.diff(self.starts, append=len(names))

    def means(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts) / self.sizes[:, None].astype(values.dtype)

    def spread(self, values: Array) -> Array:
        """From one value for each run to one for each row."""
        return values.repeat(self.sizes, axis=0)

    def variances(self, values: Array) -> tuple[float, float]:
        """Within runs and between them."""
        inside = np.square(values - self.spread(self.means(values))).mean(1).sum()
        within = max(inside / max(1, len(values) - len(self.sizes)), 1e-8)
        return within, max(values.var(0).mean() - within, within / 100)


class CrossFit:
    """Each model has members: one without each fold, one with every row and, for a backtest, one more for each fold
    that also lacks the rows after that fold's cutoff. Its values are (1, or 2 with a backtest, rows, outputs).

    Classes are fitted as logits, which are one column if there are two classes, less `base`.
    """

    def __init__(self, rows: Rows, spec: TaskSpec, seed: int) -> None:
        self.folds, self.seed, self.fold = spec.folds, seed, rows.folds.numpy()
        self.is_regression, tasks = spec.kind == "regression", rows.tasks.numpy()
        self.tasks = self.runs = Runs(tasks)
        self.trains = np.arange(spec.folds + 1)[:, None] != self.fold
        self.answering = [self.fold]
        if spec.periods is not None:
            place = np.arange(len(tasks)) - self.tasks.spread(self.tasks.starts) + 7 * tasks % _RUN
            self.runs = Runs(tasks * 2 * len(tasks) + place // _RUN)
        if rows.cutoffs is not None:
            earlier = (rows.inputs[:, -1] <= rows.cutoffs[:, None]).numpy()
            self.trains = np.concatenate([self.trains, self.trains[:-1] & earlier])
            self.answering.append(self.fold + spec.folds + 1)
        if self.is_regression:
            self.targets, self.base, self.curvature = rows.labels.double().numpy()[:, None], np.zeros(1), np.ones(1)
            self.linearised = self.targets
        else:
            one_hot = F.one_hot(rows.labels, spec.outputs).double().numpy()
            shares, first = (one_hot.sum(0) + 1) / (len(one_hot) + spec.outputs), int(spec.outputs == 2)
            self.targets, self.base = one_hot[:, first:], np.log(shares / (shares[0] if first else 1))[first:]
            self.curvature = (shares * (1 - shares))[first:]
            self.linearised = (self.targets - shares[first:]) / self.curvature  # one Newton step from `base`
        self.noise_ratio = 0.01  # the variance within a run over that between runs, until it is measured

    def held_out(self, answer: Callable[[int, Array], Any]) -> Array:
        """Gathers `answer(member, rows)`, each row from the members that lack its fold."""
        values = np.zeros((len(self.answering), *self.targets.shape), np.float32)
        for place, members in enumerate(self.answering):
            for member in np.unique(members):
                values[place, members == member] = answer(int(member), members == member)
        return values

    def held_out_of(self, values: Array) -> Array:
        """From every member's values (members, rows, outputs)."""
        return values[np.stack(self.answering), np.arange(len(self.fold))]

    def ridge(
        self, design: Array, start: Array, runs: Runs | None = None, penalties: tuple[float, ...] = _PENALTIES
    ) -> tuple[Array, Array]:
        """Corrects each member's `start`, beside a random intercept for each of the `runs`, if any.

        Returns the weights of the member that has every row, the intercept first, and every member's values.
        """

        width, squares, centres = design.shape[1], [], []
        for train, own_start in zip(self.trains, start, strict=True):
            both = np.hstack([design[train], (self.linearised - own_start)[train]])
            centres.append(centre := both.sum(0) / max(1, len(both)))
            both -= centre
            if runs and len(both):
                own = Runs(runs.names[train])
                share = 1 - np.sqrt(self.noise_ratio / (self.noise_ratio + own.sizes[:, None]))
                both -= own.spread(share * own.means(both))
            squares.append(both[:, :width].T @ both)
        (gram, moment), identity = np.split(np.stack(squares), [width], axis=2), len(design) * np.eye(width)

        def solve(penalty: float, members: slice = slice(None)) -> Array:
            return np.linalg.solve(gram[members] + penalty * identity, moment[members])

        def held_out_error(penalty: float) -> float:
            weights, whole = solve(penalty, slice(self.folds)), self.folds
            return (weights * ((gram[whole] - gram[:whole]) @ weights - 2 * (moment[whole] - moment[:whole]))).sum()

        slopes = solve(min(penalties, key=held_out_error))
        intercepts = np.stack(
            [centre[width:] - centre[:width] @ own for centre, own in zip(centres, slopes, strict=True)]
        )
        weights = np.concatenate([intercepts[:, None], slopes], axis=1).astype(np.float32)
        return weights[self.folds], design @ weights[:, 1:] + weights[:, :1] + start

    def shares(self, values: Array) -> Array:
        """Blends (folds, 2, models) of held-out values (rows, models), each fold's by least squares on the others.

        The first has the least error, and the second the least within runs. Both lean towards equal shares.
        """
        from scipy.optimize import nnls

        count = values.shape[1]
        shares = np.full((self.folds, 2, count), 1 / count)
        for fold, train in enumerate(self.trains[: self.folds] if self.is_regression else ()):
            both, (tasks, runs) = (
                np.hstack([values, self.targets])[train],
                (Runs(own.names[train]) for own in (self.tasks, self.runs)),
            )
            levels, equal = tasks.spread(tasks.means(both)), np.append(shares[fold, 0], -1)
            for place, rows in enumerate([both, both - runs.spread(runs.means(both))]):
                gram, units = rows.T @ rows / len(rows), len(rows)
                lean = _LEAN * (equal @ gram @ equal / units + 1e-9) * np.eye(count)
                if place == 0:  # how the models differ between tasks is known only as well as there are tasks
                    between = levels.T @ levels / len(rows)
                    doubt = _LEAN * equal @ between @ equal / len(tasks.sizes) / (gram.diagonal()[:-1].mean() + 1e-9)
                    lean += doubt * between[:-1, :-1]
                lower = np.linalg.cholesky(gram[:-1, :-1] + lean + 1e-9 * np.eye(count))
                shares[fold, place] = nnls(lower.T, np.linalg.solve(lower, gram[:-1, -1] + lean @ equal[:-1]))[0]
        return shares

    def _blur(self, x: Array) -> Array:
        """A model could tell few tasks apart by the inputs that never change within one, so those get this noise."""
        is_fixed = (x == x[self.tasks.spread(self.tasks.starts)]).all(0)
        return is_fixed * x.std(0) * min(1.0, 6 / len(self.tasks.sizes) ** 0.5)

    def boost(self, x: Array, bins: list[int], start: Array | None) -> tuple[list[dict[str, Any]], Array]:
        """The trees of the member that has every row, and the held-out values.

        Given each member's `start` (members, rows, outputs), the trees correct it beside a random intercept per run.
        """
        import lightgbm  # slow to import, and prediction does without

        outputs, unit = self.targets.shape[1], float(self.curvature.mean())
        if outputs > _MOST_BOOSTED_CLASSES or not np.ptp(x, axis=0).any():
            return [], self.held_out(lambda *_: 0)
        settings = _BOOSTING | {"num_class": outputs, "seed": self.seed % 2**31, "max_bin_by_feature": bins}
        settings |= {"min_sum_hessian_in_leaf": 10 * unit, "lambda_l2": 5 * unit}
        blur = _TREE_BLUR * self._blur(x) * ((x != 0) & (x != 1)).any(0) * (start is None)
        noise = blur * np.random.default_rng(self.seed).standard_normal(x.shape, np.float32) if blur.any() else 0
        data = lightgbm.Dataset(x + noise, np.zeros(len(x)), params=settings).construct()
        boosters = [lightgbm.Booster(settings, data) for _ in self.trains]
        starts = [None] * len(boosters) if start is None else start
        objectives = [_Objective(self, train, own) for train, own in zip(self.trains, starts, strict=True)]
        errors: list[float] = []
        while len(errors) < min(_MOST_ROUNDS, _MOST_TREES // outputs):
            for member in range(self.folds):
                boosters[member].update(fobj=objectives[member])
            errors.append(sum(objective.error for objective in objectives))  # before this round's trees
            if min(errors[-_PATIENCE:]) > 0.998 * min(errors[:-_PATIENCE], default=math.inf):
                break
        if not (rounds := int(np.argmin(errors))):
            return [], self.held_out(lambda *_: 0)
        for member in range(self.folds, len(boosters)):
            for _ in range(rounds):
                boosters[member].update(fobj=objectives[member])

        def answer(member: int, rows: Array) -> Array:
            return np.reshape(boosters[member].predict(x[rows], num_iteration=rounds, num_threads=1), (-1, outputs))

        trees = boosters[self.folds].dump_model()["tree_info"]
        return [tree["tree_structure"] for tree in trees], self.held_out(answer)

    def train_network(self, x: Tensor, shapes: list[torch.Size]) -> tuple[list[Tensor], Array]:
        """The layers of the members that each lack a fold, and the held-out values."""
        generator, members = torch.Generator().manual_seed(self.seed), len(self.trains)
        # The members start apart, so that their mean is an ensemble. Each is an average over its latest steps.
        layers = [torch.randn(members, *shape, generator=generator) / shape[0] ** 0.5 for shape in shapes]
        layers[-1] *= 0.1
        layers = [layer.requires_grad_() for layer in layers]
        averages = [layer.detach().clone() for layer in layers]
        optimizer = torch.optim.AdamW(layers, betas=(0.9, 0.98), weight_decay=_NETWORK_DECAY, fused=True)
        trains, targets, base = (torch.tensor(part).float() for part in (self.trains, self.targets, self.base))
        starts, sizes = (torch.from_numpy(self.runs.spread(part)) for part in (self.runs.starts, self.runs.sizes))
        blur = torch.from_numpy(self._blur(x.numpy()))

        def pairs(count: int) -> Tensor:
            first = torch.randint(len(x), (count,), generator=generator)
            return torch.stack(
                [first, starts[first] + torch.randint(2**31, (count,), generator=generator) % sizes[first]]
            )

        def losses(layers: list[Tensor], rows: Tensor, noise: Tensor | float = 0.0) -> Tensor:
            values = network(layers, (x[rows] + noise).flatten(0, 1)).unflatten(1, rows.shape)
            if self.is_regression:  # an error that both rows share counts less, as a task's level will mend it
                errors = (values - targets[rows])[..., 0]
                return errors * (errors - 0.9 / (1 + self.noise_ratio) * errors.flip(1))
            if len(base) == 1:
                return (F.softplus(values + base) - targets[rows] * (values + base))[..., 0]
            return -(targets[rows] * (values + base).log_softmax(-1)).sum(-1)

        between_checks = math.ceil(min(_NETWORK_STEPS, len(x)) / _NETWORK_CHECKS)
        checked, least, best = pairs(min(1000, 4 * len(x))), math.inf, averages
        for step in range(steps := between_checks * _NETWORK_CHECKS):
            optimizer.param_groups[0]["lr"] = _NETWORK_RATE * min(1, 2 * (1 - step / steps))
            rows, noise = pairs(_PAIRS), blur * torch.randn(_PAIRS, len(blur), generator=generator)
            optimizer.zero_grad()
            (losses(layers, rows, noise) * trains[:, rows].amin(1, keepdim=True)).mean().backward()
            optimizer.step()
            for average, layer in zip(averages, layers, strict=True):
                average.lerp_(layer.detach(), 1 / min(_AVERAGED_STEPS, step + 1))
            if (step + 1) % between_checks == 0:
                error = float((losses(averages, checked) * (1 - trains[:, checked]))[: self.folds].mean())
                if error < least:
                    least, best = error, [average.clone() for average in averages]
        values = self.held_out(lambda member, rows: network([layer[member] for layer in best], x[rows]).numpy())
        return [layer[: self.folds] for layer in best], values


def network(layers: list[Tensor], x: Tensor) -> Tensor:
    """A perceptron, or a stack of them. A layer's first row is its bias."""
    for depth, layer in enumerate(layers):
        x = (F.silu(x) if depth else x) @ layer[..., 1:, :] + layer[..., :1, :]
    return x


class _Objective:
    """LightGBM's gradients and curvatures for one member. `error` is the latest on the rows that it lacks."""

    def __init__(self, fit: CrossFit, train: Array, start: Array | None) -> None:
        self.fit, self.start, self.error = fit, start, 0.0
        self.train, self.lacks = train[:, None].astype(np.float32), (~train).astype(np.float64)
        self.levels = np.zeros((len(fit.runs.sizes), fit.targets.shape[1]))
        # A run's level comes from the rows that the member trains on, or from all if it trains on none.
        seen = fit.runs.means(self.train)
        self.counted = np.where(fit.runs.spread(seen) > 0, self.train, 1)
        self.pull = fit.noise_ratio / fit.runs.sizes[:, None]
        self.share = 1 / (fit.runs.means(self.counted) + self.pull)

    def __call__(self, scores: Array, _: Any) -> tuple[Array, Array]:
        fit, runs, scores = self.fit, self.fit.runs, scores.reshape(self.fit.targets.shape)
        scores = scores if self.start is None else scores + self.start
        if fit.is_regression:
            residuals, curvatures = fit.targets - scores, self.train
            if self.start is not None:
                residuals -= runs.spread(self.share * runs.means(residuals * self.counted))
        else:
            odds = np.exp((scores + fit.base + runs.spread(self.levels)).clip(-30, 30))
            chances = odds / (odds.sum(1, keepdims=True) + (odds.shape[1] == 1))
            residuals, curvatures = fit.targets - chances, (chances * (1 - chances) + 1e-3) * self.train
            if self.start is not None:
                step = runs.means(residuals * self.counted) / fit.curvature - self.levels * self.pull
                self.levels += (0.7 * self.share * step).clip(-1, 1)
        self.error = np.square(residuals).sum(1) @ self.lacks
        gradients = -residuals * self.train
        return (gradients, curvatures) if gradients.shape[1] > 1 else (gradients[:, 0], curvatures[:, 0])
