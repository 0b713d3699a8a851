"""Which runs count, what a diverged run scores, and where a task's scale begins."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sb3_composite.study.report.stats import Sample, compute_area, compute_final_score
from sb3_composite.study.report.study import SCORED_STATES, Study
from sb3_composite.study.results.tables import SECONDS_COLUMNS


@dataclass(frozen=True)
class Task:
    """The scored runs on one task."""

    score: str
    samples: dict[str, Sample]  #: By arm. An arm with no scored run is absent.
    lowest: float  #: The lowest score of any run, which a run scores from its divergence on.
    origin: float  #: The score that counts as zero in a ratio.


def score_tasks(study: Study) -> dict[str, Task]:
    return {env: _score_task(study, env) for env in study.envs}


def _score_task(study: Study, env: str) -> Task:
    curves, lowest_scores = study.curves[study.curves["env"] == env], study.lowest_scores.loc[env]
    scored = study.runs[(study.runs["env"] == env) & study.runs["state"].isin(SCORED_STATES)]
    lowest = lowest_scores[study.score]
    if np.isnan(lowest) or scored.empty:
        return Task(study.score, {}, lowest, 0.0)
    samples = {
        label: _create_sample(study, curves[curves["algo"] == label], runs["seed"], lowest_scores)
        for label, runs in scored.groupby("algo", sort=False)
    }
    # The baseline sets the scale, so that no arm can bring its own ratio nearer to 1 by falling far.
    scale_samples = [samples[study.baseline]] if study.baseline in samples else samples.values()
    scores = np.concatenate([sample.curves[study.score] for sample in scale_samples])
    is_positive = (compute_area(study.steps, scores) > 0).all() and (compute_final_score(scores) > 0).all()
    return Task(study.score, samples, lowest, 0.0 if is_positive else min(0.0, scores.min()))


def _create_sample(study: Study, curves: pd.DataFrame, seeds: pd.Series, lowest_scores: pd.Series) -> Sample:
    indexed_curves = curves.set_index(["seed", "step"])

    def get_table(column: str) -> pd.DataFrame:
        table = indexed_curves[column].unstack().reindex(index=seeds, columns=study.steps).astype(float)
        if study.has_zoo_logs:  # The zoo does not evaluate at step 0, so the first evaluation stands for it.
            table[0] = table[study.steps[1]]
        return table

    is_intact = np.logical_and.accumulate(np.isfinite(get_table("return").to_numpy()), axis=1)
    scores = {name: np.where(is_intact, get_table(name), lowest_scores[name]) for name in study.recorded_scores}
    clocks = {"steps": np.broadcast_to(study.steps.astype(float), is_intact.shape)}
    for column in SECONDS_COLUMNS:  # A run that stopped early is as slow as the arm's slowest from there on.
        seconds = get_table(column).to_numpy()
        clocks[column] = np.where(np.isnan(seconds), np.fmax.reduce(seconds), seconds)
    return Sample(study.steps, {name: values for name, values in scores.items() if not np.isnan(values).any()}, clocks)
