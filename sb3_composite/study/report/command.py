"""``sb3-composite report``."""

import argparse
from dataclasses import fields
from pathlib import Path

from sb3_composite.bounds import Number
from sb3_composite.errors import InputError
from sb3_composite.study.limits import SCORES
from sb3_composite.study.report import ReportOptions, build_report
from sb3_composite.study.results.merge import merge_results
from sb3_composite.study.results.sources import check_keeps_results, find_result_files, read_sources
from sb3_composite.study.results.tables import write_results
from sb3_composite.study.storage import PLAN_FILE, REPORT_DIRECTORY


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="[LABEL=]PATH",
        help="a study's directory, one with study.json, curves.csv and runs.csv, or a log directory of the zoo",
    )
    parser.add_argument("--out", type=Path, help="the only directory to write to (default: the study's report)")
    parser.add_argument("--n-timesteps", help="cut all curves at this step")
    add = parser.add_argument_group("presentation").add_argument
    add("--arms", nargs="+", metavar="LABEL", help="the arms to show, in this order")
    add("--names", nargs="+", default=[], metavar="LABEL:NAME", help="display names, such as 'td3:Stock TD3'")
    add("--baseline", metavar="LABEL", help="the arm that the others are measured against")
    add("--score", choices=SCORES, help="what the arms are compared by")
    add("--smooth", type=int, default=1, metavar="N", help="draw the trailing mean of N evaluations")
    add("--figure-size", type=float, nargs=2, metavar=("WIDTH", "HEIGHT"), help="of the learning curves, in inches")
    add("--reference-curves", type=Path, metavar="CSV", help="published curves, with columns algo, env, step, return")
    add("--td-errors", nargs="+", metavar="LABEL", help="the arms whose TD errors are drawn (default: the first few)")


def _parse_names(arguments: list[str]) -> dict[str, str]:
    for argument in arguments:
        if ":" not in argument:
            raise InputError(f"--names takes LABEL:NAME, not {argument!r}. Quote a name that has spaces.")
    return dict(argument.split(":", 1) for argument in arguments)


def _prepare_result_files(arguments: list[str], output_directory: Path | None, n_timesteps: int | None) -> Path:
    """Return the directory of the three small files that the report is built from, and write them if needed."""
    first_path = Path(arguments[0])
    is_single_source = len(arguments) == 1 and n_timesteps is None
    if is_single_source and (result_directory := find_result_files(first_path)):
        return result_directory
    sources = [source for argument in arguments for source in read_sources(argument)]
    is_single_study = is_single_source and (first_path / PLAN_FILE).exists()
    results = sources[0].results if is_single_study else merge_results(sources, n_timesteps)
    own_directory = first_path / REPORT_DIRECTORY if is_single_study else None
    output_directory = output_directory or own_directory
    if output_directory is None:
        raise InputError("--out is required for several sources, for zoo logs, for a label and with --n-timesteps.")
    if own_directory is None or own_directory.resolve() != output_directory.resolve():
        if output_directory.name == REPORT_DIRECTORY and (output_directory.parent / PLAN_FILE).exists():
            raise InputError(f"{output_directory} is the report of that study alone. Choose another --out.")
        check_keeps_results(output_directory, results)
    write_results(results, output_directory)
    return output_directory


def run(args: argparse.Namespace) -> int:
    values = {field.name: getattr(args, field.name) for field in fields(ReportOptions)}
    values["names"] = _parse_names(args.names)
    options = ReportOptions(**values)
    n_timesteps = None if args.n_timesteps is None else Number(1, integer=True)("--n-timesteps", args.n_timesteps)
    build_report(_prepare_result_files(args.sources, args.out, n_timesteps), args.out, options)
    return 0
