"""Sessions in the form that a click model is fitted on."""

from dataclasses import dataclass

from cltr.data.ragged import Array


@dataclass(frozen=True, eq=False)
class FittingSessions:
    """Every array but `offsets` and `item_scores` has one element for each impression."""

    offsets: Array
    clicks: Array
    positions: Array  # from 0 at the first shown position
    bands: Array
    contexts: Array
    items: Array
    item_scores: Array  # [items] relevance scores from the features
    band_count: int
    context_count: int
