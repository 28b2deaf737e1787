"""An examination curve with its uncertainty."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from cltr.data.ragged import Array


@dataclass(frozen=True, eq=False)
class ExaminationCurve:
    """Examination relative to the first shown position. Every array is [positions], NaN where there is no estimate."""

    values: Array
    low: Array | None = None  # the 95% interval
    high: Array | None = None
    by_context: dict[str, Array] = field(default_factory=dict)

    @staticmethod
    def from_jackknife(values: Array, replicates: Array) -> ExaminationCurve:
        """Add an interval to `values` [positions] from `replicates` [blocks, positions], each without one block."""
        block_count = len(replicates)
        if block_count < 2:
            return ExaminationCurve(values)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            standard_error = np.sqrt((block_count - 1) * np.log(replicates).var(axis=0))
            factor = np.exp(stdtrit(block_count - 1, 0.975) * standard_error)
            return ExaminationCurve(values, values / factor, values * factor)

    def expand_bands(self, bands: Array) -> ExaminationCurve:
        """Return the curve by position from this one by band. `bands` [positions] is -1 at a gap."""

        def expand_array(values: Array) -> Array:
            return np.append(values, np.nan)[bands]

        low, high = (None if bound is None else expand_array(bound) for bound in (self.low, self.high))
        return ExaminationCurve(expand_array(self.values), low, high)
