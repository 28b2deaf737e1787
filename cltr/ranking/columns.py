"""The three types of model input column, each computed from one feature.

They use only arithmetic, a logarithm and comparisons, so that every serving format can compute them. The field names
are keys in model.json.
"""

from dataclasses import dataclass

MAX_Z_SCORE = 8.0  # standardised values are clipped to ± this, which bounds the effect of an outlier on a score


@dataclass(frozen=True)
class Scaling:
    """clip((g((x − center) / scale) − mean) / spread), where g(z) is z, or sign(z)·ln(1 + |z|) for a heavy tail."""

    center: float
    scale: float
    logarithmic: bool = False
    mean: float = 0.0
    spread: float = 1.0


@dataclass(frozen=True)
class NumericColumn:
    """A numeric feature minus `origin`, then scaled if it has a `scaling`. A missing value gives 0.

    A nonzero `origin` is subtracted in float64, which keeps values such as 20240128 and 20240129 distinct in float32.
    """

    feature: str
    scaling: Scaling | None = None
    origin: float = 0.0


@dataclass(frozen=True)
class MissingIndicator:
    """1 where the numeric `feature` is missing, otherwise 0."""

    feature: str


@dataclass(frozen=True)
class IndicatorColumn:
    """1 where the categorical `feature` equals `value`, otherwise 0."""

    feature: str
    value: str


Column = NumericColumn | MissingIndicator | IndicatorColumn
