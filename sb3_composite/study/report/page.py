"""``index.html``: the tables, figures and runs of a study."""

import base64
import json
from pathlib import Path

import jinja2

from sb3_composite._version import __version__
from sb3_composite.study.report import stats, wording
from sb3_composite.study.report.figures import PageImage
from sb3_composite.study.report.scoring import Task
from sb3_composite.study.report.study import Study
from sb3_composite.study.report.summary import ALL_TASKS, AREA_SHARES, Summary


def render_page(
    study: Study,
    tasks: dict[str, Task],
    summary: Summary,
    images: dict[str, PageImage],
    warnings: list[str],
    smoothing_window: int,
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["json"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False)
    return environment.get_template("page.html").render(
        study=study,
        tasks=tasks,
        summary=summary,
        images=images,
        runs=study.runs.to_dict("records"),
        seed_count=study.runs.groupby(["algo", "env"]).size().max(),
        warnings=warnings,
        wording=wording,
        score_name=wording.SCORE_NAMES[study.score],
        baseline_name=study.names[study.baseline],
        smoothing_window=smoothing_window,
        final_window=stats.get_window_size(len(study.steps)),
        resamples=stats.RESAMPLES,
        area_shares=AREA_SHARES,
        all_tasks=ALL_TASKS,
        version=__version__,
    )
