"""Statistics of learning curves. Evaluations lie along an array's last axis, and runs along the one before."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats
from scipy.integrate import trapezoid

RESAMPLES = 4999


class Estimate(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True)
class Sample:
    """The runs of one arm on one task."""

    steps: np.ndarray
    curves: dict[str, np.ndarray]  #: By score, as (runs, evaluations), all finite.
    clocks: dict[str, np.ndarray]  #: Steps, wall seconds and CPU seconds, each shaped like a score's curves.

    def __len__(self) -> int:
        return len(self.clocks["steps"])


def compute_area(steps: np.ndarray, curves: np.ndarray, share: float = 1.0) -> np.ndarray:
    """The area under each curve up to a share of the budget, divided by its width: a mean score."""
    end = share * steps[-1]
    grid = np.append(steps[steps < end], end)
    return trapezoid([np.interp(grid, steps, curve) for curve in curves], grid) / end


def get_window_size(point_count: int) -> int:
    """How many evaluations make a final score: a tenth of those after step 0, rounded up."""
    return math.ceil((point_count - 1) / 10)


def compute_trailing_means(curves: np.ndarray) -> np.ndarray:
    """Trailing means over whole windows that leave out step 0. The last is the final score."""
    return sliding_window_view(curves[..., 1:], get_window_size(curves.shape[-1]), axis=-1).mean(axis=-1)


def compute_final_score(curves: np.ndarray) -> np.ndarray:
    return compute_trailing_means(curves)[..., -1]


def smooth_curves(curves: np.ndarray, window_size: int) -> np.ndarray:
    """Trailing means over up to ``window_size`` evaluations, for drawing. The result has the shape of ``curves``."""
    return pd.DataFrame(curves.T).rolling(window_size, min_periods=1).mean().to_numpy().T


def compute_quartiles(curves: np.ndarray) -> np.ndarray:
    """The median, lower quartile and upper quartile curves, in the order of an ``Estimate``."""
    return np.quantile(curves, [0.5, 0.25, 0.75], axis=0)


def compute_interquartile_mean(scores: np.ndarray) -> np.ndarray:
    cut = scores.shape[-1] // 4
    return np.sort(scores, axis=-1)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def compute_wins(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each pair of runs, 1 if the one in ``scores`` is higher, 0 if it is lower, and a half for a tie."""
    return (np.sign(scores[:, None] - others) + 1) / 2


def compute_tail_probability(seeds: Sequence[int]) -> float:
    """The share of resamples to cut from each end for a 95% interval, given the seeds on each task.

    A plain 2.5% is too narrow for few seeds: resampling shrinks the variance by (n - 1) / n and takes it as known.
    This undoes the first and allows for the second with Student's t. It tends to 2.5% as seeds are added.
    """
    widening = math.sqrt(min(seeds) / (min(seeds) - 1))
    return stats.norm.sf(widening * stats.t.ppf(0.975, sum(seeds) - len(seeds)))


def compute_bootstrap_intervals(
    statistic: Callable[..., dict[str, np.ndarray]], sizes: Sequence[Sequence[int]]
) -> dict[str, Estimate]:
    """Named statistics with seeded 95% intervals; without intervals if an arm has one run only.

    :param statistic: Takes the indices of the runs drawn from each sample, as (runs,) or (resamples, runs).
    :param sizes: For each task, the size of each sample. All are resampled independently.
    """
    runs = [np.arange(size) for task in sizes for size in task]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # Infinity (never reached) and 0 / 0 are results here.
        values = statistic(*runs)
        if min(map(len, runs)) < 2:
            return {name: Estimate(float(value)) for name, value in values.items()}
        resampled = stats.bootstrap(
            runs,
            lambda *drawn, axis: np.stack(list(statistic(*(each.astype(int) for each in drawn)).values())),
            n_resamples=RESAMPLES,
            batch=1000,
            method="percentile",
            rng=np.random.default_rng(0),
        ).bootstrap_distribution
    # SciPy's own interval interpolates, which infinities defeat. An undefined resample counts against both ends.
    tail = compute_tail_probability([min(task) for task in sizes])
    lows = np.quantile(np.where(np.isnan(resampled), -np.inf, resampled), tail, axis=-1, method="lower")
    highs = np.quantile(np.where(np.isnan(resampled), np.inf, resampled), 1 - tail, axis=-1, method="higher")
    return {
        name: Estimate(math.nan) if np.isnan(value) else Estimate(float(value), float(low), float(high))
        for (name, value), low, high in zip(values.items(), lows, highs, strict=True)
    }
