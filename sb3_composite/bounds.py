"""The check of one number, for the parts with PyTorch and those without."""

import math
from dataclasses import dataclass
from typing import Any

from sb3_composite.errors import InputError


@dataclass(frozen=True)
class Number:
    """A finite number within bounds. ``1e5`` counts as an integer, and ``"5e-3"``, as PyYAML leaves it, as a number."""

    low: float
    high: float = math.inf
    integer: bool = False
    above_low: bool = False

    def __call__(self, name: str, value: Any) -> Any:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        fits = self.low <= number <= self.high and not (self.above_low and number == self.low)
        if not (fits and math.isfinite(number)) or (self.integer and not number.is_integer()):
            wanted = f"{'a whole' if self.integer else 'a finite'} number"
            if self.high == math.inf:
                wanted += f" {'above' if self.above_low else 'of at least'} {self.low:g}"
            else:
                wanted += (
                    f" {'above' if self.above_low else 'from'} {self.low:g} {'up ' * self.above_low}to {self.high:.15g}"
                )
            raise InputError(f"{name} must be {wanted}, not {value!r}.")
        return int(number) if self.integer else number
