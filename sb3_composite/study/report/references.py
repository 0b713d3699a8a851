"""Reads published learning curves, which a report draws beside the study's own and never scores."""

from pathlib import Path

import numpy as np
import pandas as pd

from sb3_composite.errors import InputError
from sb3_composite.study.csv_table import CsvTable
from sb3_composite.study.report.study import Study

MAX_METHODS = 20


def read_reference_curves(path: Path, study: Study) -> tuple[pd.DataFrame, list[str]]:
    """Return the points within the study's tasks and budget, and a note that says what is drawn."""
    table = CsvTable(path, ["algo", "env", "step", study.score])
    points = pd.DataFrame({column: table.get_text(column) for column in ("algo", "env")})
    for column in points:
        is_valid = points[column].map(lambda text: text.isprintable() and 0 < len(text) <= 100).astype(bool)
        table.reject_rows(~is_valid, column, "must have 1 to 100 characters on one line.")
    points["step"] = table.get_numbers("step")
    has_separator = table.get_text("step").str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").astype(bool)
    is_count = (points["step"] >= 0) & (points["step"] % 1 == 0)
    table.reject_rows(has_separator | ~is_count, "step", "is not a step count like 100000 or 1e5.")
    for score in (score for score in study.recorded_scores if score in table.columns):
        points[score] = table.get_numbers(score, allow_empty=True)
        table.reject_rows(np.isinf(points[score]), score, "is not finite.")
    if "success_rate" in points:
        table.reject_rows(~points["success_rate"].fillna(0).between(0, 1), "success_rate", "is not from 0 to 1.")
    table.reject_rows(points.duplicated(["algo", "env", "step"]), "step", "appears twice for this algo and env.")

    is_drawn = points["env"].isin(study.envs) & (points["step"] <= study.steps[-1]) & points[study.score].notna()
    if not is_drawn.any():
        raise InputError(
            f"{path} has no {study.score} for {', '.join(study.envs)} within {study.steps[-1]} steps. Its env column "
            "must hold the study's ids, with their version."
        )
    names = sorted(set(points.loc[is_drawn, "algo"]))
    if len(names) > MAX_METHODS:
        raise InputError(f"{path} has curves of {len(names)} methods, and the limit is {MAX_METHODS}.")
    notes = [
        f"The curves of {', '.join(names)} are published values from {path.name}. They were not measured in this "
        "study, may follow another protocol, and enter no statistic."
    ]
    if other_envs := sorted(set(points["env"]) - set(study.envs)):
        notes.append(f"{path.name} also has curves on {', '.join(other_envs)}, which are not tasks of this study.")
    return points[is_drawn].sort_values(["algo", "step"]), notes
