"""Writing a file so that a crash leaves the old content or the new, never a mixture."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BufferedRandom]:
    """Open a binary file that replaces ``path`` once the block has ended without an error."""
    path = Path(path).resolve()  # Write through a link instead of replacing it.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("xb+") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> None:
    """Replace ``path`` with UTF-8 text, atomically."""
    with atomic_write(path) as file:
        file.write(text.encode())


def remove_partial_files(folder: str | Path) -> None:
    """Delete what killed writers left in a folder that nobody else is writing to."""
    for partial in Path(folder).glob(".*.partial"):
        partial.unlink(missing_ok=True)
