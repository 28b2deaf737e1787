"""Rejection of pre-aggregated tables, whose rows would otherwise be read as single impressions."""

import re

import numpy as np

from cltr.data.ragged import Array
from cltr.data.table.batch import RowBatch
from cltr.data.table.input_table import normalize_name
from cltr.data.table.parsing import try_parse_numbers
from cltr.data.table.roles import ColumnRoles
from cltr.errors import InputError

_COUNT_NAME = re.compile(r"impr|imps|view|show|display|exposure|serve|count|cnt|total|sessions|searches|^n(um)?$")
# Lower values reject more tables of small counts, but also more logs with repeated clicks on one impression.
_MIN_CORRELATION = 0.3
_MIN_Z_SCORE = 5
_LARGE_CLICK_COUNT = 6
_MIN_LARGE_SHARE = 0.1


def raise_for_aggregated_rows(roles: ColumnRoles) -> None:
    """Raise `InputError` if the sampled rows of `roles.table` each aggregate several impressions."""
    table, has_sessions = roles.table, "session" in roles
    descriptions = roles.describe_columns()
    count_columns = [
        column for column in table.schema if column not in descriptions and _COUNT_NAME.search(normalize_name(column))
    ]
    if has_sessions and not count_columns:
        return
    key_columns = roles.get_columns("query", "item", "position", "time", "context", "user", "ranker")
    for batch in table.iterate_sample([*key_columns, roles["click"], *count_columns]):
        clicks = np.nan_to_num(try_parse_numbers(batch, roles["click"])[0])
        for column in count_columns:
            counts = np.nan_to_num(try_parse_numbers(batch, column)[0])
            if counts.max() <= 1 or (clicks > counts).any() or (counts != np.floor(counts)).any():
                continue
            # Where clicks are rare none may repeat, and only the layout shows that these are counts.
            has_count_name = not has_sessions and normalize_name(roles["click"]) == "clicks"
            has_count_layout = has_count_name and batch.columns.select_columns(set(key_columns)).is_unique().all()
            if has_count_layout or _are_clicks_correlated_with(counts, clicks):
                evidence = f"counts the clicks among {column!r}"
                alternative = f"if {column!r} is a past total, list it in data.ignore"
                raise _create_error(batch, roles, clicks, evidence, alternative)
        if not has_sessions and (clicks >= _LARGE_CLICK_COUNT).sum() > _MIN_LARGE_SHARE * (clicks > 0).sum():
            raise _create_error(batch, roles, clicks, "is a total", "if each row is one, write its click as 0 or 1")


def _are_clicks_correlated_with(counts: Array, clicks: Array) -> bool:
    """Only clicked rows are compared: a past total may predict whether a row is clicked, but hardly how often."""
    counts, clicks = counts[clicks > 0], clicks[clicks > 0]
    if not len(clicks) or not np.ptp(clicks) or not np.ptp(counts):
        return False
    correlation = np.corrcoef(np.log(counts), np.log(clicks))[0, 1]
    return bool(correlation > max(_MIN_CORRELATION, _MIN_Z_SCORE / np.sqrt(len(clicks))))


def _create_error(batch: RowBatch, roles: ColumnRoles, clicks: Array, evidence: str, alternative: str) -> InputError:
    return InputError(
        f"{batch.format_location(np.array([clicks.argmax()]))}: {roles['click']!r} is {clicks.max():g} and "
        f"{evidence}, so the table holds aggregated counts, which are not supported. Export one row for each "
        f"impression; {alternative}."
    )
