"""An arm alone and against the baseline, on one task or over several, with bootstrap intervals."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.stats import gmean

from sb3_composite.study.report import stats
from sb3_composite.study.report.scoring import Task
from sb3_composite.study.results.tables import SECONDS_COLUMNS

Metrics = dict[str, np.ndarray]


class _Scores:
    """The scores of one arm's runs on a task, measured from the task's origin."""

    def __init__(self, task: Task, label: str) -> None:
        self.sample, self.origin = task.samples[label], task.origin
        curves = self.sample.curves[task.score] - task.origin
        self.trailing_means = stats.compute_trailing_means(curves)
        self.final_metric = f"final_{task.score}"
        self.by_run = {
            "area": stats.compute_area(self.sample.steps, curves),
            self.final_metric: self.trailing_means[:, -1],
        }
        self.clocks = {name: clock[:, -self.trailing_means.shape[1] :] for name, clock in self.sample.clocks.items()}


class _Resample:
    """Runs drawn from ``scores``. ``indices`` has the shape (runs,) or (resamples, runs)."""

    def __init__(self, scores: _Scores, indices: np.ndarray) -> None:
        self.scores, self.indices = scores, indices
        self.by_run = {name: values[indices] for name, values in scores.by_run.items()}

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each run was drawn, so that a sum over the drawn runs is a matrix product."""
        run_count = self.indices.shape[-1]
        offsets = np.arange(0, self.indices.size, run_count).reshape(*self.indices.shape[:-1], 1)
        counts = np.bincount((self.indices + offsets).ravel(), minlength=self.indices.size)
        return counts.reshape(self.indices.shape).astype(float)

    def compute_total(self, clock: str) -> np.ndarray:
        return self.scores.clocks[clock][:, -1][self.indices].mean(axis=-1)

    def compute_time_to_reach(self, target: np.ndarray) -> Metrics:
        """Each clock when the mean of the smoothed curves first reaches ``target``; infinite if it never does."""
        tolerance = 1e-9 * np.abs(target)  # Rounding must not decide between two arms at a task's maximum.
        has_reached = (
            self.counts @ self.scores.trailing_means >= ((target - tolerance) * len(self.scores.sample))[..., None]
        )
        first_index, ever_reached = has_reached.argmax(axis=-1)[..., None], has_reached.any(axis=-1)
        return {
            name: np.where(ever_reached | np.isnan(clock).all(), clock[self.indices, first_index].mean(axis=-1), np.inf)
            for name, clock in self.scores.clocks.items()
        }

    def compute_improvement_probability(self, other: "_Resample", metric: str) -> np.ndarray:
        """The share of pairs of drawn runs in which this arm's ``metric`` is higher."""
        wins = stats.compute_wins(self.scores.by_run[metric], other.scores.by_run[metric])
        return ((self.counts @ wins) * other.counts).sum(axis=-1) / wins.size


def describe_arm(task: Task, label: str) -> dict[str, stats.Estimate]:
    """Return the metrics of an arm that need no baseline."""
    scores = _Scores(task, label)
    other_finals = {
        f"final_{score}": stats.compute_final_score(curves)
        for score, curves in scores.sample.curves.items()
        if score != task.score
    }

    def compute_metrics(indices: np.ndarray) -> Metrics:
        resample = _Resample(scores, indices)
        metrics = {clock: resample.compute_total(clock) for clock in SECONDS_COLUMNS}
        for name, values in resample.by_run.items():
            metrics[name] = values.mean(axis=-1) + scores.origin
            metrics[f"{name}_iqm"] = stats.compute_interquartile_mean(values) + scores.origin
        return metrics | {name: values[indices].mean(axis=-1) for name, values in other_finals.items()}

    return stats.compute_bootstrap_intervals(compute_metrics, [[len(scores.sample)]])


def compare_with_baseline(tasks: Sequence[Task], label: str, baseline: str) -> dict[str, stats.Estimate]:
    """Return the metrics of an arm against the baseline. Over several tasks, there are only those without a unit."""
    labels = [label] if label == baseline else [label, baseline]
    if not all(each in task.samples for task in tasks for each in labels):
        return {}
    scores = [_Scores(task, each) for task in tasks for each in labels]

    def compute_metrics(*indices: np.ndarray) -> Metrics:
        resamples = list(map(_Resample, scores, indices))
        # The baseline is compared with the very same resample of itself.
        pairs = zip(resamples[:: len(labels)], resamples[len(labels) - 1 :: len(labels)], strict=True)
        return _compute_relative_metrics(list(pairs), label == baseline)

    sizes = [[len(task.samples[each]) for each in labels] for task in tasks]
    return stats.compute_bootstrap_intervals(compute_metrics, sizes)


def _compute_relative_metrics(pairs: Sequence[tuple[_Resample, _Resample]], is_baseline: bool) -> Metrics:
    """:param pairs: The arm and the baseline on each task."""
    metrics: Metrics = {}
    for name in pairs[0][0].by_run:
        normalized = [arm.by_run[name] / baseline.by_run[name].mean(axis=-1, keepdims=True) for arm, baseline in pairs]
        metrics[f"{name}_normalized_iqm"] = stats.compute_interquartile_mean(np.concatenate(normalized, axis=-1))
        if not is_baseline:
            ratios = [arm.by_run[name].mean(axis=-1) / baseline.by_run[name].mean(axis=-1) for arm, baseline in pairs]
            metrics[f"{name}_ratio"] = _aggregate_ratios(ratios)
            probabilities = [arm.compute_improvement_probability(baseline, name) for arm, baseline in pairs]
            metrics[f"{name}_improvement"] = np.mean(probabilities, axis=0)

    times = []
    for arm, baseline in pairs:
        target = baseline.by_run[baseline.scores.final_metric].mean(axis=-1)
        times.append((arm.compute_time_to_reach(target), baseline.compute_time_to_reach(target), baseline))
    for clock, first_task_time in times[0][0].items():
        if len(pairs) == 1:
            metrics[f"{clock}_to_target"] = first_task_time
        shares = [arm_times[clock] / baseline.compute_total(clock) for arm_times, _, baseline in times]
        metrics[f"{clock}_to_target_share"] = _aggregate_ratios(shares)
        if not is_baseline:
            ratios = [arm_times[clock] / baseline_times[clock] for arm_times, baseline_times, _ in times]
            metrics[f"{clock}_to_target_ratio"] = _aggregate_ratios(ratios)
    return metrics


def _aggregate_ratios(ratios: Sequence[np.ndarray]) -> np.ndarray:
    """The geometric mean, in which twice on one task and half on another cancel. A negative ratio counts as 0."""
    return ratios[0] if len(ratios) == 1 else gmean(np.maximum(ratios, 0), axis=0)
