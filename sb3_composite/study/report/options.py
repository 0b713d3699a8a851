"""How a report presents a study."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sb3_composite.bounds import Number


@dataclass(frozen=True)
class ReportOptions:
    """Each field is the flag of ``sb3-composite report`` with the same name."""

    arms: Sequence[str] | None = None  #: The labels of the arms to show, in order.
    names: dict[str, str] = field(default_factory=dict)  #: Display names by label.
    baseline: str | None = None
    score: str | None = None
    smooth: int = 1  #: The number of evaluations that each point of a drawn curve averages.
    figure_size: Sequence[float] | None = None  #: The width and height of the learning-curve figures, in inches.
    reference_curves: Path | None = None
    td_errors: Sequence[str] | None = None  #: The labels of the arms whose TD errors are drawn.

    def __post_init__(self) -> None:
        Number(1, integer=True)("--smooth", self.smooth)
        for inches in self.figure_size or ():
            Number(1.5, 30)("Each number of --figure-size, in inches,", inches)
