"""The effect of each change in the fourth tuning round, from its committed results."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import t

from sb3_composite.study.report import ReportOptions
from sb3_composite.study.report.scoring import score_tasks
from sb3_composite.study.report.study import create_study
from sb3_composite.study.report.summary import summarize_study
from sb3_composite.study.results.tables import read_results

#: Each change, as it appears in an arm's ``key=value`` text.
CHANGES = [
    *("noise_std=0.3", "learning_starts=1500", "tau=0.075", "learning_rate=0.0005", "shifted_learning_rate"),
    *("beta=0.01", "horizon=20", "target_policy_noise=0.1", "shallow=True", "AdamW", "nn.ELU", "normalize=False"),
]


def main() -> None:
    rows, areas = [], []
    for folder in sorted(Path(__file__).parent.glob("results/tuning_4_*")):
        study = create_study(read_results(folder), ReportOptions())
        ((env, results),) = summarize_study(study, score_tasks(study)).items()
        for label, arm in study.arms.items():
            text = " ".join(f"{key}={value}" for key, value in arm["hyperparams"][env].items())
            rows.append({env: 1} | {change: int(change in text) for change in CHANGES})
            areas.append(results[label]["area"][0])
    design = pd.DataFrame(rows).fillna(0)
    effects, (squares,), rank, _ = np.linalg.lstsq(design, np.log(areas), rcond=None)
    freedom = len(design) - rank
    margin = t.ppf(0.975, freedom) * np.sqrt(squares / freedom * np.linalg.inv(design.T @ design).diagonal())
    table = pd.DataFrame({"factor": effects, "low": effects - margin, "high": effects + margin}, design.columns)
    print(np.exp(table.loc[CHANGES]).round(2))


if __name__ == "__main__":
    main()
