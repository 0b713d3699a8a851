"""Merges the results of several studies, machines or zoo runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_composite.errors import InputError
from sb3_composite.study.results import tables
from sb3_composite.study.results.tables import KEY_COLUMNS, Results, get_keys
from sb3_composite.study.storage import RunKey, find_difference

_LABEL_ADVICE = "To compare them as two arms, pass one of them as LABEL=PATH."


@dataclass(frozen=True)
class Source:
    path: Path
    results: Results


def rename_arms(results: Results, labels: dict[str, str]) -> Results:
    """:param labels: The new label of each arm, by its old one."""
    plan = results.plan | {
        "baseline": labels[results.plan["baseline"]],
        "arms": {labels[label]: arm for label, arm in results.plan["arms"].items()},
    }
    runs, curves = (table.assign(algo=table["algo"].map(labels)) for table in (results.runs, results.curves))
    return Results(plan, runs, curves)


def merge_results(sources: Sequence[Source], n_timesteps: int | None = None) -> Results:
    """Pool the runs of all sources. Refuses runs whose settings differ under one label.

    :param n_timesteps: The step at which all curves are cut. Without it, the sources must have the same budget.
    """
    plan = _merge_protocols(sources, n_timesteps) | {"arms": _merge_arms(sources)}
    baselines = list(dict.fromkeys(source.results.plan["baseline"] for source in sources))
    plan["baseline"] = "td3" if "td3" in baselines else baselines[0]
    sources = [replace(source, results=_cut_curves(source.results, plan)) for source in sources]
    source_indices = _choose_sources(sources)
    runs, curves = [], []
    for index, source in enumerate(sources):
        keys = [key for key in get_keys(source.results.runs) if source_indices[key] == index]
        runs.append(source.results.runs[get_keys(source.results.runs).isin(keys)])
        curves.append(source.results.curves[get_keys(source.results.curves).isin(keys)])
    plan["envs"] = list(dict.fromkeys(env for source in sources for env in source.results.plan["envs"]))
    plan["seeds"] = sorted({int(key.seed) for key in source_indices})
    for key in source_indices:
        plan["arms"][key.algo]["seeds"].setdefault(key.env, []).append(int(key.seed))
    tables.check_plan("The merged study", plan)
    return Results(plan, tables.concatenate_tables(runs), tables.concatenate_tables(curves))


def _merge_protocols(sources: Sequence[Source], n_timesteps: int | None) -> dict[str, Any]:
    """Return the budget, evaluation settings and score that all sources support."""
    coarsest = max(sources, key=lambda source: source.results.plan["eval_freq"])
    shortest = min(sources, key=lambda source: source.results.plan["n_timesteps"])
    eval_freq, max_timesteps = coarsest.results.plan["eval_freq"], shortest.results.plan["n_timesteps"]

    def make_error(key: str, source: Source, other: Source, advice: str) -> InputError:
        values = source.results.plan[key], other.results.plan[key]
        return InputError(f"{key} is {values[0]} in {source.path} and {values[1]} in {other.path}. {advice}")

    for source in sources:
        plan = source.results.plan
        if plan["eval_episodes"] != shortest.results.plan["eval_episodes"]:
            raise make_error("eval_episodes", source, shortest, "Report on them separately.")
        if eval_freq % plan["eval_freq"]:
            raise make_error("eval_freq", source, coarsest, "Neither divides the other, so report on them separately.")
        if n_timesteps is None and plan["n_timesteps"] != max_timesteps:
            advice = f"Pass --n-timesteps {max_timesteps // eval_freq * eval_freq} to cut all curves at that step."
            raise make_error("n_timesteps", source, shortest, advice)
    if n_timesteps is not None and not all(
        n_timesteps in tables.get_recorded_steps(source.results.plan) for source in sources
    ):
        raise InputError(
            f"--n-timesteps must be a step at which all runs are evaluated, such as a multiple of {eval_freq} up to "
            f"{max_timesteps}, not {n_timesteps}."
        )
    scores = {source.results.plan.get("score", "return") for source in sources}
    return {
        "n_timesteps": n_timesteps or max_timesteps,
        "eval_freq": eval_freq,
        "eval_episodes": shortest.results.plan["eval_episodes"],
        "score": scores.pop() if len(scores) == 1 else "return",
        "has_zoo_logs": any(source.results.plan.get("has_zoo_logs") for source in sources),
    }


def _merge_arms(sources: Sequence[Source]) -> dict[str, Any]:
    arms: dict[str, Any] = {}
    first_seen: dict[tuple[str, str | None], tuple[Path, dict[str, Any]]] = {}
    for source in sources:
        for label, arm in source.results.plan["arms"].items():
            entries = arm.get("hyperparams", {})
            for env, settings in {None: {"algorithm": arm["algorithm"]}, **entries}.items():
                first_path, first_settings = first_seen.setdefault((label, env), (source.path, settings))
                if difference := find_difference(first_settings, settings):
                    raise InputError(
                        f"{difference.key} of {label}{f' on {env}' if env else ''} is {difference.first!r} in "
                        f"{first_path} and {difference.second!r} in {source.path}. {_LABEL_ADVICE}"
                    )
            merged = arms.setdefault(label, {"algorithm": arm["algorithm"], "hyperparams": {}, "seeds": {}})
            merged["hyperparams"] |= entries
    return arms


def _cut_curves(results: Results, plan: dict[str, Any]) -> Results:
    """Keep the evaluations at the plan's steps. A run that has all of them is finished, whatever happened later."""
    steps = tables.get_recorded_steps(plan)
    cut = replace(results, curves=results.curves[results.curves["step"].isin(steps)])
    if plan["n_timesteps"] == results.plan["n_timesteps"]:
        return cut
    runs = results.runs.copy()
    runs.loc[cut.count_evaluations() == len(steps), ["state", "error"]] = ["finished", ""]
    return replace(cut, runs=runs)


class _RunCopy(NamedTuple):
    """A run in one source."""

    source_index: int
    state: str
    returns: np.ndarray


def _choose_sources(sources: Sequence[Source]) -> dict[RunKey, int]:
    """Return the index of the source that has the most complete copy of each run. A run never counts twice."""
    copies_by_run: dict[RunKey, list[_RunCopy]] = defaultdict(list)
    for index, source in enumerate(sources):
        curves = source.results.curves.sort_values("step")
        returns = {key: group.to_numpy(float) for key, group in curves.groupby(KEY_COLUMNS)["return"]}
        for key, state in zip(get_keys(source.results.runs), source.results.runs["state"], strict=True):
            copies_by_run[RunKey(*key)].append(_RunCopy(index, state, returns.get(key, np.empty(0))))
    source_indices = {}
    for key, copies in copies_by_run.items():
        best = max(copies, key=lambda copy: (len(copy.returns), copy.state == "finished", copy.state != "missing"))
        for copy in copies:
            if (
                copy.state == "finished"
                and not are_equal_returns(copy.returns, best.returns[: len(copy.returns)]).all()
            ):
                raise InputError(
                    f"{key} is in both {sources[best.source_index].path} and {sources[copy.source_index].path}, with "
                    f"different returns. One seed cannot count twice, so leave one of them out. {_LABEL_ADVICE}"
                )
        source_indices[key] = best.source_index
    return source_indices


def are_equal_returns(first: Any, second: Any) -> np.ndarray:
    """Compare returns element by element, within the rounding of a CSV file that a spreadsheet has saved."""
    return np.isclose(np.asarray(first, float), np.asarray(second, float), rtol=1e-6, equal_nan=True)
