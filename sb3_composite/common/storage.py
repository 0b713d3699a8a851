"""Which file a model or buffer goes to, and what is checked before one is read."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sb3_composite.errors import InputError, check_format
from sb3_composite.files import atomic_write

PathOrFile = str | Path | io.BufferedIOBase
#: Of saved models. Raise it, and extend ``migrations``, when an older file would be read wrongly.
MODEL_FORMAT = 2


def _resolve_output_path(path: Path, suffix: str) -> Path:
    """A name keeps its own extension, unless that is part of a number, as in ``run_0.99``, or the name is taken by a
    directory or by the other kind of file: a model (a zip) and a buffer (a pickle) never overwrite each other."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2)
        is_taken = bool(start) and (start == b"PK") != (suffix == ".zip")
    else:
        is_taken = path.exists()
    keeps_name = re.fullmatch(r"\.[A-Za-z]\w*", path.suffix) and not is_taken
    return path if keeps_name or (path.suffix == suffix and not path.is_dir()) else Path(f"{path}{suffix}")


@contextmanager
def open_for_atomic_write(path: PathOrFile, suffix: str) -> Iterator[io.BufferedIOBase]:
    """An open file as it is; for a path, a file that appears only once it is whole."""
    if isinstance(path, str | Path):
        with atomic_write(_resolve_output_path(Path(path), suffix)) as file:
            yield file
    else:
        yield path


def resolve_input_path(path: PathOrFile, suffix: str) -> PathOrFile:
    """The file that ``open_for_atomic_write`` made of ``path``."""
    if not isinstance(path, str | Path):
        return path
    for candidate in (_resolve_output_path(Path(path), suffix), Path(path), Path(f"{path}{suffix}")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {path} or {path}{suffix}.")


def read_header(path: PathOrFile) -> dict[str, Any]:
    """A model's attributes as JSON, with nothing unpickled, once the archive has proved whole."""
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"bad checksum of {damaged}")
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not a saved model ({error}). Use another copy or an earlier save."
        ) from error


def check_model(path: PathOrFile, algorithm: str) -> dict[str, Any]:
    """The header of a model that ``algorithm`` can load."""
    header = read_header(path)
    saved_by = header.get("_algorithm")
    if saved_by != algorithm:
        saved_by = saved_by or f"another algorithm (its policy is from {header['policy_class'].get('__module__')})"
        raise InputError(f"{path} was saved by {saved_by}, not by {algorithm}. Load it with the class that saved it.")
    check_format(path, header["_format_version"], MODEL_FORMAT)
    return header
