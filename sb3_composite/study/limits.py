"""The limits on a study's size and labels, which apply to its settings and to the files that a report reads."""

import re

MAX_RUNS = 10_000
MAX_EVALUATIONS = 10_000
#: A label is part of directory and file names.
LABEL_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.=+-]{0,99}")
LABEL_RULE = "up to 100 letters, digits and _ . = + -"
#: What an evaluation measures. Each is a column of ``curves.csv`` and can be the score of a report.
SCORES = ("return", "success_rate")
