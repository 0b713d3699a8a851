"""The errors that this package raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """An argument, a file or an environment's output cannot be used. The message names the cause."""


class DivergenceError(ValueError):
    """A loss or its gradient overflowed. A ``ValueError``, so that the zoo's optimiser prunes such a trial."""


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    nearest = difflib.get_close_matches(str(name), list(valid), n=1, cutoff=0)
    return InputError(f"Unknown {kind} {name!r}." + (f" The nearest valid name is {nearest[0]!r}." if nearest else ""))


def check_format(path: object, version: int, newest: int) -> None:
    """Refuse a file that a later release wrote."""
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this sb3_composite reads up to {newest}. Upgrade sb3_composite."
        )
