"""The plain models that a table's prior blends: linear ones, boosted trees, a network and, in time, the seasons."""

import logging
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from metaprox.episode import Rows, TaskSpec
from metaprox.nn.crossfit import Array, CrossFit, network
from metaprox.nn.shared_time import season_shares, trend_share
from metaprox.nn.trees import Forest

_MOST_INPUTS, _MOST_KERNEL_INPUTS = 1024, 32
_KNOTS, _HIDDEN, _MOST_HARMONICS, _LARGEST_LOGIT = 17, 64, 26, 8.0
_SEASON_PENALTY = 0.02
_ROWS_AT_ONCE, _ROWS_IN_CACHE, _FILLING_STEPS = 2**14, 2**10, 8


class Point(NamedTuple):
    """The columns of an embedded row."""

    fold: Tensor  # the fold whose tasks the answering weights never saw, or `spec.folds` for the saved model
    ahead: Tensor  # how many steps in time it lies after all that the experts saw
    doubt: Tensor  # the variance that comes of inputs outside the training range
    time: Tensor  # in steps
    experts: Tensor  # (experts × outputs)
    ranks: Tensor  # of the inputs that the kernel takes
    inputs: Tensor
    padding: Tensor


class Experts(nn.Module):
    """Embeds a table's rows. A model fitted across tasks serves a task with no support rows; one fitted within tasks,
    beside a level for each, learns what changes when an input does.
    """

    taken: Tensor
    few: Tensor
    bounds: Tensor
    leeway: Tensor  # how far beyond its bounds an input is followed
    carried: Tensor  # and what share of that counts
    effects: Tensor
    centre: Tensor
    shares: Tensor
    regressions: Tensor
    knots: Tensor
    rank_scaling: Tensor
    end: Tensor
    floor: Tensor  # the least target
    base: Tensor
    scales: Tensor
    linear: Tensor
    seasonal: Tensor
    frequencies: Tensor

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__()
        self.spec, self.timed, periods = spec, spec.periods is not None, spec.periods or ()
        self.outputs, self.count = spec.outputs if spec.outputs > 2 else 1, 5 + bool(periods)
        self.seasonal_inputs = 3 * len(periods)  # they stand just before the time
        wide = min(spec.input_shape[0] - self.timed, _MOST_INPUTS)
        self.narrow = narrow = min(wide, _MOST_KERNEL_INPUTS)
        self.sizes = [1, 1, 1, 1, self.count * self.outputs, narrow, narrow]
        self.sizes.append(int(sum(self.sizes) == spec.input_shape[0]))  # so that its width tells an embedded row
        counts = [int(min(_MOST_HARMONICS, period / 2)) for period in periods]
        harmonics = [k / period for period, count in zip(periods, counts, strict=True) for k in range(1, count + 1)]
        self.season_of = np.arange(len(periods)).repeat(counts)
        self.register_buffer("frequencies", torch.tensor(harmonics, dtype=torch.float64), persistent=False)
        self.register_buffer("taken", torch.arange(wide))
        self.register_buffer("few", torch.arange(narrow))
        self.register_buffer("scales", torch.ones(2))  # of the residuals within tasks, and between them
        self.register_buffer("rank_scaling", torch.ones(2, narrow))
        shapes = {
            "bounds": (2, wide),
            "leeway": (wide,),
            "carried": (wide,),
            "effects": (wide,),
            "knots": (narrow, _KNOTS),
            "end": (),
            "floor": (),
        }
        shapes |= {"base": (self.outputs,), "linear": (2, 1 + wide + narrow, self.outputs)}
        shapes |= {"shares": (spec.folds + 1, 2, self.count), "centre": (narrow,), "regressions": (narrow, narrow)}
        shapes |= {"seasonal": (2 + 2 * len(harmonics), self.outputs)}
        for depth, size in enumerate([(wide + narrow, _HIDDEN), (_HIDDEN, _HIDDEN), (_HIDDEN, self.outputs)]):
            shapes[f"layer{depth}"] = (spec.folds, 1 + size[0], size[1])
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.across, self.within = Forest(self.outputs), Forest(self.outputs)

    @property
    def _layers(self) -> list[Tensor]:
        return [self.get_buffer(f"layer{depth}") for depth in range(3)]

    def split(self, z: Tensor) -> Point:
        return Point(*z.split_with_sizes(self.sizes, -1))

    def forward(self, rows: Tensor) -> Tensor:
        """(rows, inputs) to the columns of `Point`."""
        raw, time = self._filled(rows.index_select(1, self.taken)), rows[:, -1:] * self.timed
        low, high = self.bounds
        inside = raw.maximum(low).minimum(high)
        x = inside + self.carried * (raw - inside).maximum(-self.leeway).minimum(self.leeway)
        ranks, season = self._ranks(x), network([self.seasonal], self._seasons(x, time)) if len(self.frequencies) else 0
        across, within = network([self.linear], torch.cat([x, ranks], 1)) + season
        values = [across, within, self.across(x), self.within(x) + within]
        values.append(self._networks(torch.cat([x.clamp(-4, 4), ranks], 1)))
        values += [season] * bool(len(self.frequencies))
        doubt = (self.effects * (raw - inside)).square().sum(1, keepdim=True)
        return self._embedded(time, self.end, doubt, torch.cat(values, 1), ranks, x)

    def _networks(self, x: Tensor) -> Tensor:
        parts, layers = [x] if torch.compiler.is_exporting() else x.split(_ROWS_IN_CACHE), self._layers
        return torch.cat([network(layers, part).mean(0) for part in parts])

    def _embedded(self, time: Tensor, end: Tensor, doubt: Tensor, values: Tensor, ranks: Tensor, x: Tensor) -> Tensor:
        fold = torch.full_like(time, self.spec.folds)
        values = values if self.spec.kind == "regression" else values.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        columns = [fold, (time - end).clamp(min=0), doubt, time, values, ranks, x.index_select(1, self.few)]
        return torch.cat(columns + [fold] * self.sizes[-1], 1)

    def _filled(self, x: Tensor) -> Tensor:
        """Gaps move from the mean towards what the row's other inputs imply. Damped, so that the steps converge."""
        gaps, x = x.isnan(), torch.where(x.isnan(), 0, x)
        if not (torch.compiler.is_exporting() or gaps.any()):
            return x
        few, gaps = x.index_select(1, self.few), gaps.index_select(1, self.few).to(x.dtype)
        steps = gaps / gaps.sum(1, keepdim=True).clamp(min=1)
        for _ in range(_FILLING_STEPS):
            few = few - steps * ((few - self.centre) @ self.regressions)
        return x.scatter(1, self.few.expand_as(few), few)

    def _ranks(self, x: Tensor) -> Tensor:
        """Evenly spread however skewed the input, and flat outside the training range."""
        widths = self.knots[:, 1:] - self.knots[:, :-1]
        passed = ((x.index_select(1, self.few)[..., None] - self.knots[:, :-1]) / widths.clamp(min=1e-9)).clamp(0, 1)
        return ((passed * (widths > 0)).sum(-1) - self.rank_scaling[0]) * self.rank_scaling[1]

    def _seasons(self, x: Tensor, time: Tensor) -> Tensor:
        return torch.cat([x[:, -1:], waves(time, self.frequencies)], 1)

    def fit(self, rows: Rows, seed: int) -> Tensor:
        """Learn from all rows, and embed each as models that never saw its task do. A backtest adds a second view."""
        self.cpu()
        fit, time = CrossFit(rows, self.spec, seed), rows.inputs[:, -1:] * self.timed
        x, ranks = self._learn_inputs(rows.inputs[:, : rows.inputs.shape[1] - self.timed], fit)
        design = torch.cat([x, ranks], 1).numpy()
        if self.timed:  # the seasons have a model of their own, and a trend in the rank of time would stop at its end
            design[:, x.shape[1] - 1 - self.seasonal_inputs : x.shape[1] - 1] = 0
            design[:, -1 - self.seasonal_inputs :] = 0
        season, shown = np.zeros((len(fit.trains), 1, 1), np.float32), torch.ones(x.shape[1])
        if len(self.frequencies):
            season, is_shared = self._fit_seasons(fit, self._seasons(x, time).numpy(), time[:, 0].numpy(), season)
            # By the phase of any other season, trees and the network would repeat shocks that came once.
            shown[-1 - self.seasonal_inputs : -1] = torch.from_numpy(np.tile(is_shared, 3))
        self.carried.fill_(1)
        if self.timed and fit.is_regression:
            waving = waves(time, self.frequencies) @ self.seasonal[2:]
            self.carried[-1] = trend_share(fit.tasks.names, time[:, 0].numpy(), (rows.labels - waving[:, 0]).numpy())
        weights, across = fit.ridge(design, season)
        self.linear[0] = torch.from_numpy(weights)
        noise, spread = fit.runs.variances(fit.linearised - fit.held_out_of(across)[0])
        fit.noise_ratio = noise / spread + 1e-3
        weights, within = fit.ridge(design, season, fit.runs)
        self.linear[1] = torch.from_numpy(weights)
        # Finely cut, a season's phase would let trees pick out single dates, and repeat their shocks.
        bins = [255] * (x.shape[1] - self.seasonal_inputs - 1) + [8] * self.seasonal_inputs + [255]
        with ThreadPoolExecutor(1 if os.environ.get("OMP_NUM_THREADS") == "1" else 3) as pool:
            for_trees = (x * shown).numpy()
            boosted = [pool.submit(fit.boost, for_trees, bins, start) for start in (None, within)]
            shapes = [layer.shape[1:] for layer in self._layers]
            shown = torch.cat([shown, shown[self.few]])
            inputs = torch.cat([x.clamp(-4, 4), ranks], 1) * shown
            layers, learned = pool.submit(fit.train_network, inputs, shapes).result()
            layers[0][:, 1:] *= shown[:, None]
        (across_trees, across_values), (within_trees, within_values) = (job.result() for job in boosted)
        values = [fit.held_out_of(across), fit.held_out_of(within), across_values]
        values += [within_values + values[1], learned] + ([fit.held_out_of(season)] if len(self.frequencies) else [])

        self.across.take(across_trees)
        self.within.take(within_trees)
        for own, layer in zip(self._layers, layers, strict=True):
            own.copy_(layer)
        self.base.copy_(torch.from_numpy(fit.base))
        self.end.copy_(time.max())
        self._learn_scales(fit, values)
        shares = torch.from_numpy(fit.shares(np.stack([own[0, :, 0] for own in values], axis=1)))
        self.shares.copy_(torch.cat([shares, shares.mean(0, keepdim=True)]))
        ends = [self.end] if rows.cutoffs is None else [self.end, rows.cutoffs[rows.folds, None]]
        parts = zip(ends, torch.from_numpy(np.concatenate(values, axis=-1)), strict=True)
        return torch.stack([self._embedded(time, end, 0 * time, own, ranks, x) for end, own in parts])

    def _fit_seasons(self, fit: CrossFit, design: Array, time: Array, start: Array) -> tuple[Array, Array]:
        """Each member's values, and which seasons the tasks share."""
        weights, values = fit.ridge(design, start, fit.tasks, penalties=(_SEASON_PENALTY,))
        shares: Array = np.ones(len(self.frequencies))
        if fit.is_regression:
            residuals, powers = fit.targets - values[fit.folds], np.square(weights[2:]).reshape(2, -1).sum(0)
            residuals -= fit.tasks.spread(fit.tasks.means(residuals))
            shares = season_shares(time, residuals[:, 0], powers, self.frequencies.numpy(), self.season_of)
            # On a wave of this height, the penalty leaves that share.
            heights = np.sqrt(2 * _SEASON_PENALTY * shares / (1 + 2 * _SEASON_PENALTY - shares))
            heights = np.concatenate([[1], heights, heights], dtype=np.float32)
            weights, values = fit.ridge(design * heights, start, fit.tasks, penalties=(_SEASON_PENALTY,))
            weights[1:] *= heights[:, None]
        self.seasonal.copy_(torch.from_numpy(weights))
        return values, np.bincount(self.season_of, shares > 0.5, self.seasonal_inputs // 3) > 0

    def _learn_inputs(self, inputs: Tensor, fit: CrossFit) -> tuple[Tensor, Tensor]:
        """Choose the inputs, of which the time stays the last, and return them with their ranks."""

        def best(merit: Tensor, count: int) -> Tensor:
            merit[len(merit) - self.timed - self.seasonal_inputs :] = math.inf
            return merit.argsort(descending=True, stable=True)[:count].sort().values

        if inputs.shape[1] > _MOST_INPUTS:  # chosen without the targets, which would flatter the held-out scores
            logging.getLogger(__name__).warning(
                f"The columns make {inputs.shape[1]:,} inputs, and only {_MOST_INPUTS:,} are used: numbers, then the "
                "commonest categories. Choose the columns with --data.features."
            )
        self.taken.copy_(best(inputs.nan_to_num().var(0, correction=0), len(self.taken)))
        x = (raw := inputs.index_select(1, self.taken)).nan_to_num()
        targets = torch.from_numpy(fit.linearised - fit.linearised.mean(0)).float()
        relevance = (x.T @ targets / len(x)).abs().amax(1)
        self.few.copy_(best(relevance + ((x != 0) & (x != 1)).any(0), self.narrow))
        whole = x[:, self.few][~raw[:, self.few].isnan().any(1)].double()
        if len(whole) > 3 * self.narrow:
            centred = whole - whole.mean(0)
            precision = torch.linalg.inv(centred.T @ centred / len(whole) + 0.05 * torch.eye(self.narrow))
            self.centre.copy_(whole.mean(0))
            self.regressions.copy_(precision / precision.diagonal())
        x = self._filled(raw)
        self.bounds.copy_(torch.stack(x.aminmax(dim=0)))
        self.leeway.copy_((self.bounds[1] - self.bounds[0]) / 2)
        self.leeway[-1] *= 6 if self.timed else 1
        self.knots.copy_(torch.from_numpy(np.quantile(x[:, self.few], np.linspace(0, 1, _KNOTS), axis=0).T))
        self.rank_scaling.copy_(torch.tensor([[0.0], [1.0]]))
        ranks = torch.cat([self._ranks(part) for part in x.split(_ROWS_AT_ONCE)])
        least = 0.3 * ranks.amax(0).clamp(min=1)  # so that a rare category does not become a huge input
        self.rank_scaling.copy_(torch.stack([ranks.mean(0), 1 / ranks.std(0, correction=0).maximum(least)]))
        return x, (ranks - self.rank_scaling[0]) * self.rank_scaling[1]

    def _learn_scales(self, fit: CrossFit, values: list[Array]) -> None:
        if fit.is_regression:
            noise = min(fit.runs.variances(fit.targets - own[0])[0] for own in values)
            spread = min(np.square(fit.targets - own[0]).mean() for own in values) - noise
            self.floor.fill_(min(0, fit.targets.min()))
            self.scales.copy_(torch.tensor([noise, max(spread, noise / 10)]).sqrt())
        # Outside the training range, an input's whole effect is in doubt. Time has `ahead` in its place.
        slopes, wide = self.linear[:, 1:].abs().amax((0, 2)), len(self.taken)
        self.effects.copy_(slopes[:wide].index_add(0, self.few, slopes[wide:]).maximum(self.scales[0] / 2))
        self.effects[-1] *= not self.timed


def waves(time: Tensor, frequencies: Tensor) -> Tensor:
    """The cosines, and then the sines. Whole turns are taken off in double precision."""
    turns = time.double() * frequencies
    angles = 2 * math.pi * (turns - turns.floor()).to(time.dtype)
    return torch.cat([angles.cos(), angles.sin()], -1)
