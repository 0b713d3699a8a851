"""Finds the results that a path on the command line holds, and protects those in an output directory."""

from pathlib import Path

from sb3_composite.errors import InputError
from sb3_composite.study.limits import LABEL_PATTERN, LABEL_RULE
from sb3_composite.study.results import tables
from sb3_composite.study.results.collect import collect_results
from sb3_composite.study.results.merge import Source, are_equal_returns, rename_arms
from sb3_composite.study.results.tables import KEY_COLUMNS, Results, get_keys
from sb3_composite.study.results.zoo_logs import read_zoo_logs
from sb3_composite.study.storage import PLAN_FILE, REPORT_DIRECTORY, RunKey, read_plan


def find_result_files(directory: Path) -> Path | None:
    """Return the directory of the three small files, if they are all that ``directory`` holds of a study."""
    if (directory / PLAN_FILE).exists():
        return None
    candidates = directory, directory / REPORT_DIRECTORY
    return next((candidate for candidate in candidates if (candidate / tables.STUDY_FILE).is_file()), None)


def read_sources(argument: str) -> list[Source]:
    """Read ``PATH`` or ``LABEL=PATH``. The label replaces that of a single arm, and prefixes those of several."""
    if Path(argument).exists() or "=" not in argument:
        return _read_directory(Path(argument))
    prefix, _, path = argument.partition("=")
    sources = _read_directory(Path(path))
    old_labels = {label for source in sources for label in source.results.plan["arms"]}
    labels = {label: prefix if len(old_labels) == 1 else f"{prefix}-{label}" for label in old_labels}
    for label in labels.values():
        if not LABEL_PATTERN.fullmatch(label):
            raise InputError(f"The label {label!r} in {argument} must have {LABEL_RULE}")
    return [Source(source.path, rename_arms(source.results, labels)) for source in sources]


def _read_directory(directory: Path) -> list[Source]:
    if result_directory := find_result_files(directory):
        return [Source(directory, tables.read_results(result_directory))]
    if directory.is_dir() and (plan := read_plan(directory)) is not None:
        return [Source(directory, collect_results(directory, plan))]
    if zoo_runs := read_zoo_logs(directory):
        return [Source(*run) for run in zoo_runs]
    raise InputError(
        f"{directory} holds no results: it has no {PLAN_FILE}, {tables.STUDY_FILE} or "
        f"{REPORT_DIRECTORY}/{tables.STUDY_FILE}, and no zoo run with an evaluations.npz."
    )


def check_keeps_results(output_directory: Path, results: Results) -> None:
    """Refuse to overwrite the three small files if they hold a finished run that ``results`` lacks."""
    if not (output_directory / tables.CURVES_FILE).exists():
        return
    existing = tables.read_results(output_directory)
    finished_keys = get_keys(existing.runs[existing.runs["state"] == "finished"])
    points = existing.curves[get_keys(existing.curves).isin(finished_keys)]
    if existing.plan["n_timesteps"] < results.plan["n_timesteps"]:  # The end of an earlier budget leaves the curve.
        points = points[points["step"] % existing.plan["eval_freq"] == 0]
    columns = [*KEY_COLUMNS, "step"]
    new_returns = results.curves.set_index(columns)["return"].reindex(points.set_index(columns).index)
    is_lost = ~are_equal_returns(points["return"], new_returns)
    if is_lost.any():
        raise InputError(
            f"{output_directory / tables.CURVES_FILE} holds results of {RunKey(*points[KEY_COLUMNS][is_lost].iloc[0])} "
            "that this report would overwrite. Choose another --out."
        )
