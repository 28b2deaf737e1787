"""Warnings about the float32 rounding of large feature values, such as 20240128 or epoch seconds, in serving."""

from typing import Any

import numpy as np

from cltr.ranking.preprocessing import Preprocessor


def describe_rounding(preprocessor: Preprocessor, export_format: str, sources: dict[str, Any]) -> list[str]:
    """Return one warning for each feature that has an origin and that the serving engine reads as float32.

    Args:
        preprocessor: The preprocessor of the exported ranker.
        export_format: onnx, solr, elasticsearch or opensearch.
        sources: Field names or queries by feature name. Painless subtracts the origin from a field in float64, but
            the score of a query is float32.
    """
    is_painless = export_format in ("elasticsearch", "opensearch")
    return [
        f"The engine reads {name!r} as float32, which rounds values near {origin:,.0f} to multiples of "
        f"{np.spacing(np.float32(abs(origin))):,.0f}, so its scores can differ from cltr's. For equal scores, subtract "
        f"{origin:.0f} from {name!r} in the log and in serving, and train again."
        for name, origin in preprocessor.origins.items()
        if not is_painless or isinstance(sources.get(name), dict)
    ]
