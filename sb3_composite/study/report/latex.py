"""The report's main tables as LaTeX, for the ``booktabs`` package."""

import re
from collections.abc import Sequence

from sb3_composite.study.report import wording
from sb3_composite.study.report.study import Study
from sb3_composite.study.report.summary import Result, Summary

_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, these would be read as arguments of the preceding \\.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {"Δ": r"$\Delta$"}
)


def escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))


def _format_cell(result: Result, metric: str) -> str:
    value, spread = (
        re.sub(r"(?<!e)-(?=[\di])", "$-$", escape_latex(text)) for text in wording.format_estimate(result, metric)
    )
    return rf"{value} {{\scriptsize {spread}}}" if spread else value


def _format_table(study: Study, summary: Summary, metric: str, scopes: Sequence[str], caption: str) -> str:
    def format_row(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    rows = [
        format_row([escape_latex(name), *(_format_cell(summary[scope][label], metric) for scope in scopes)])
        for label, name in study.names.items()
    ]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape_latex(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * len(scopes)}}}",
            r"\toprule",
            format_row(["", *map(escape_latex, scopes)]),
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def format_latex_tables(study: Study, summary: Summary, warnings: Sequence[str]) -> str:
    """Return one table for each statistic, with the arms as rows and the tasks as columns."""
    score_name, budget = wording.SCORE_NAMES[study.score], wording.format_number(study.steps[-1])
    interval = "mean over seeds, with 95% bootstrap intervals."
    baseline, reference = study.names[study.baseline], study.names[study.reference]
    captions = {
        "area_ratio": f"Area under the {score_name} curve over {budget} steps, as a multiple of that of {baseline}, "
        "with 95% bootstrap intervals.",
        "area": f"Mean {score_name} over {budget} steps of training: {interval}",
        **{
            f"final_{score}": f"Final {wording.SCORE_NAMES[score]} after {budget} steps: {interval}"
            for score in study.recorded_scores
        },
        "median_area_share_100": f"Area under the median {score_name} curve as a share of that of {reference}, with "
        "the distance to the quartile curves' areas in percentage points.",
        "median_maximum": f"Maximum of the median {score_name} curve, with the distance to the quartiles there.",
    }
    comments = [r"Needs \usepackage{booktabs}.", *warnings]
    tables = [
        _format_table(study, summary, metric, list(summary) if metric == "area_ratio" else study.envs, caption)
        for metric, caption in captions.items()
    ]
    return "\n\n".join(["\n".join(f"% {comment}" for comment in comments), *tables]) + "\n"
