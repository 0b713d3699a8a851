"""Reads and writes CSV files that pass through spreadsheets."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_composite.errors import InputError, unknown_name

_FORMAT_ADVICE = "Save it as comma-separated UTF-8 with the header in the first row, and numbers like 1234.5."
#: Text that a spreadsheet would evaluate. It is written with one more leading apostrophe, which reading removes.
_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value


def _unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text


def format_csv(table: pd.DataFrame, float_format: str | None = None) -> str:
    """Format a table as CSV in which no text is a spreadsheet formula."""
    escaped = {name: table[name].map(_escape_formula) for name in table.select_dtypes(exclude=["number", "bool"])}
    table = table.assign(**escaped).rename(columns=_escape_formula)
    return table.to_csv(index=False, float_format=float_format, lineterminator="\n")


class CsvTable:
    """The cells of a CSV file as text, indexed by the row numbers that a spreadsheet shows."""

    def __init__(self, path: Path, required_columns: Sequence[str]) -> None:
        self.path = path
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = {
                    number: tuple(row) for number, row in enumerate(csv.reader(file), 1) if any(map(str.strip, row))
                }
        except (UnicodeError, csv.Error) as error:
            raise InputError(f"{path} cannot be read ({error}). {_FORMAT_ADVICE}") from error
        header = [name.strip().lower() for name in rows.pop(min(rows))] if rows else []
        for name in required_columns:
            if name not in header:
                start = ",".join(header)[:80]
                raise InputError(f"{path} has no column {name!r}: it begins {start!r}. {_FORMAT_ADVICE}")
        for name in filter(None, header):
            if header.count(name) > 1:
                raise InputError(f"{path} has the column {name!r} twice.")
        width = max((index + 1 for index, name in enumerate(header) if name), default=0)
        for number, row in rows.items():
            if "".join(row[width:]).strip():
                raise self.make_error(number, f"There are more cells than the header's {width}. {_FORMAT_ADVICE}")
            if len(row) != width:
                rows[number] = (row + ("",) * width)[:width]
        self.columns = header[:width]
        self._cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=self.columns, dtype=object)

    def make_error(self, row_number: int, problem: object) -> InputError:
        return InputError(f"{self.path}, row {row_number}: {problem}")

    def reject_rows(self, is_invalid: pd.Series, column: str, problem: str) -> None:
        """Raise for the first invalid row, if there is one."""
        if is_invalid.any():
            row_number = is_invalid.idxmax()
            raise self.make_error(row_number, f"{column} {self._cells.at[row_number, column].strip()!r} {problem}")

    def get_text(self, column: str) -> pd.Series:
        cells = self._cells[column]
        return cells.map({text: _unescape_formula(text.strip()) for text in cells.unique()}).astype(object)

    def get_choices(self, column: str, choices: Sequence[str], ignore_case: bool = False) -> pd.Series:
        """Return a column in which every cell is one of ``choices``."""
        values = self.get_text(column).str.lower() if ignore_case else self.get_text(column)
        for row_number, value in values.drop_duplicates().items():
            if value not in choices:
                raise self.make_error(row_number, unknown_name(column, value, choices))
        return values

    def get_numbers(self, column: str, allow_empty: bool = False) -> pd.Series:
        """Return a column of floats. With ``allow_empty``, an empty cell is NaN."""
        values = pd.to_numeric(self._cells[column], errors="coerce").astype(float)
        unparsed = self._cells.loc[values.isna(), column].drop_duplicates()
        is_empty = unparsed.str.strip().str.lower().isin(["", "nan"] if allow_empty else [])
        self.reject_rows(~is_empty, column, "is not a plain number like 1234.5.")
        return values
