"""The experiment's results as tables."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from sb3_composite.tabular.experiment import COMPOSITE, METHODS, Q_LEARNING, Plan, Run

PAPER_SAVINGS = {10: 0.11, 20: 0.44, 50: 0.57, 100: 0.66}  # Table 1 of the paper, one run each.


def convergence_table(runs: Sequence[Run]) -> pd.DataFrame:
    """One row for each run; ``updates`` is missing where it did not converge."""
    columns = ["horizon", "method", "seed", "updates"]
    table = pd.DataFrame([[getattr(run, column) for column in columns] for run in runs], columns=columns)
    return table.astype({"updates": "Int64"}).sort_values(columns[:3], ignore_index=True)


def savings_table(convergence: pd.DataFrame) -> pd.DataFrame:
    """
    Table 1: the share of Q-learning's updates that Composite Q-learning saves on the same data set.

    Only the ``pairs`` in which both converged count. ``low`` and ``high`` bound the 95% t-interval of the mean saving,
    and ``p`` is from the two-sided paired t-test of the updates.
    """
    rows = {}
    for horizon, group in convergence.groupby("horizon"):
        by_seed = group.pivot(index="seed", columns="method", values="updates")
        pairs = by_seed[[Q_LEARNING.name, COMPOSITE.name]].dropna().astype(float)
        baseline, composite = pairs[Q_LEARNING.name], pairs[COMPOSITE.name]
        saving = 1 - composite / baseline
        low = high = p = np.nan
        if len(pairs) > 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # SciPy warns of samples without spread.
                low, high = stats.ttest_1samp(saving, 0).confidence_interval(0.95)
                p = stats.ttest_rel(baseline, composite).pvalue
        rows[horizon] = {
            "pairs": len(pairs),
            "q_learning": baseline.mean(),
            "composite": composite.mean(),
            "saving": saving.mean(),
            "low": low,
            "high": high,
            "min": saving.min(),
            "max": saving.max(),
            "p": p,
            "paper": PAPER_SAVINGS.get(horizon, np.nan),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _cell(template: str, *values: float) -> str:
    return "-" if pd.isna(list(values)).any() else template.format(*values)


def summary(plan: Plan, runs: Sequence[Run]) -> str:
    """Table 1 beside the paper's, then every method at the figures' horizon, as text."""
    convergence = convergence_table(runs)
    savings = pd.DataFrame(
        {
            "K": horizon,
            "pairs": f"{row['pairs']:.0f}/{plan.seeds}",
            "Q-learning": _cell("{:.2f} M", row["q_learning"] / 1e6),
            "Composite": _cell("{:.2f} M", row["composite"] / 1e6),
            "saving": _cell("{:.1%}", row["saving"]),
            "95% interval": _cell("{:.1%} to {:.1%}", row["low"], row["high"]),
            "range": _cell("{:.0%} to {:.0%}", row["min"], row["max"]),
            "p": _cell("{:.0e}", row["p"]),
            "paper": _cell("{:.0%}", row["paper"]),
        }
        for horizon, row in savings_table(convergence).iterrows()
    )
    horizon = plan.figure_horizon
    methods = []
    for name in METHODS:
        group = [run for run in runs if (run.horizon, run.method) == (horizon, name)]
        updates = pd.Series([run.updates for run in group], dtype=float) / 1e6
        methods.append(
            {
                "method": name,
                "converged": f"{updates.count()}/{len(group)}",
                "updates": _cell("{:.2f} M", updates.mean()),
                "sd": _cell("{:.2f} M", updates.std()),
                "final Q(s0, a)": f"{np.mean([run.curves['q'][-1] for run in group]):.2f}",
            }
        )
    sections = [
        "Table 1. Mean updates until the greedy policy stays optimal.\n"
        "pairs: data sets on which both converged; only these count. p: paired t-test.",
        savings.to_string(index=False),
        f"Every method at K = {horizon}. tr, sh: Truncated and Shifted learning rates.",
        pd.DataFrame(methods).to_string(index=False),
    ]
    failures = convergence[convergence["updates"].isna()].groupby(["horizon", "method"]).size()
    if len(failures):
        lines = [f"  K = {k}, {name}: {count} of {plan.seeds} runs" for (k, name), count in failures.items()]
        sections.append("\n".join([f"Did not converge in {plan.budget:,} x K^2 updates:", *lines]))
    return "\n\n".join(sections) + "\n"
