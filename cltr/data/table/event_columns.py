"""Parsing and validation of each row's ids, position, click, reward and propensity."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from cltr.data.dataset import NoteCounter
from cltr.data.limits import MAX_POSITION
from cltr.data.ragged import Array
from cltr.data.table.batch import RowBatch
from cltr.data.table.parsing import drop_blank_rows, parse_ids, parse_numbers
from cltr.data.table.roles import ColumnRoles

UNSHOWN = np.iinfo(np.int16).max  # sorts after every position
KEY_ROLES = ("session", "item", "position", "click")


def iterate_nonblank_batches(
    batches: Iterable[RowBatch], columns: list[str], notes: NoteCounter | None = None
) -> Iterator[RowBatch]:
    """Yield non-empty batches without the rows that are blank in all `columns`."""
    for batch in batches:
        nonblank = drop_blank_rows(batch, columns)
        if notes is not None:
            notes["{:,} blank rows were skipped."] += len(batch) - len(nonblank)
        if len(nonblank):
            yield nonblank


def scan_log(roles: ColumnRoles, columns: Iterable[str] = (), notes: NoteCounter | None = None) -> Iterator[RowBatch]:
    """Scan the columns of `KEY_ROLES` and the additional `columns`, skipping blank rows."""
    key_columns = roles.get_columns(*KEY_ROLES)
    return iterate_nonblank_batches(roles.table.iterate_batches([*key_columns, *columns]), key_columns, notes)


def parse_required_ids(batch: RowBatch, roles: ColumnRoles, role: str) -> pl.Series:
    """Return the [rows] ids of `role`. Raise `InputError` if one is missing."""
    ids = parse_ids(batch, roles.get_columns(role))
    if ids.has_nulls():
        message = f". Every row needs its {role}; fill it in or remove the row."
        batch.raise_for_invalid_rows(ids.is_null(), roles[role], message)
    return ids


def parse_event_columns(batch: RowBatch, roles: ColumnRoles, notes: NoteCounter) -> dict[str, Array]:
    """Return the [rows] impression fields of a `ClickLog` that `batch` holds, by field name."""
    positions = parse_positions(batch, roles)
    is_shown = positions != UNSHOWN
    fields = {"positions": positions, "clicks": _parse_clicks(batch, roles, is_shown, notes)}
    if "reward" in roles:
        fields["rewards"] = _parse_rewards(batch, roles, fields["clicks"], notes)
    if "propensity" in roles:
        fields["propensities"] = _parse_propensities(batch, roles, is_shown)
    return fields


def parse_positions(batch: RowBatch, roles: ColumnRoles) -> Array:
    """Return [rows] int16 positions as logged (0- or 1-based), with `UNSHOWN` where empty."""
    if (counts := _try_parse_integers(batch.columns[roles["position"]], MAX_POSITION)) is not None:
        return counts
    values = parse_numbers(batch, roles["position"])
    is_shown = ~np.isnan(values)
    batch.raise_for_invalid_rows(
        is_shown & ((values < 0) | (values != np.floor(values))),
        roles["position"],
        ". A position is an integer, 0- or 1-based; leave it empty for a candidate that was not shown.",
    )
    batch.raise_for_invalid_rows(
        values > MAX_POSITION, roles["position"], f", past the limit of {MAX_POSITION:,}. Remove the deeper rows."
    )
    return np.where(is_shown, values, UNSHOWN).astype(np.int16)


def _parse_clicks(batch: RowBatch, roles: ColumnRoles, is_shown: Array, notes: NoteCounter) -> Array:
    """Return [rows] bool clicks. Raise `InputError` for a click where the mask `is_shown` is false."""
    if (counts := _try_parse_integers(batch.columns[roles["click"]], 1)) is not None and is_shown.all():
        return counts > 0
    values = parse_numbers(batch, roles["click"], allow_letters=True)
    is_empty = np.isnan(values)
    batch.raise_for_invalid_rows(
        ~is_empty & ((values < 0) | (values != np.floor(values)) | np.isinf(values)),
        roles["click"],
        ". A click is 0 or 1, true or false, or a count. For the value of a click, use data.columns.reward.",
    )
    is_clicked = values > 0
    batch.raise_for_invalid_rows(
        is_clicked & ~is_shown, roles["click"], ", but the position is empty. Fill it in or remove the row."
    )
    notes["{:,} shown rows have an empty click, which counts as no click."] += int((is_empty & is_shown).sum())
    notes["{:,} rows have several clicks, which count as one."] += int((values > 1).sum())
    return is_clicked


def _parse_rewards(batch: RowBatch, roles: ColumnRoles, is_clicked: Array, notes: NoteCounter) -> Array:
    """Return [rows] float32 rewards, with 0 where empty or where the mask `is_clicked` is false."""
    values = parse_numbers(batch, roles["reward"])
    batch.raise_for_invalid_rows(
        (values < 0) | (values > np.finfo(np.float32).max),
        roles["reward"],
        ". A reward is a finite number of 0 or more; subtract refunds, or set it to 0.",
    )
    is_empty = np.isnan(values)
    notes["{:,} clicks have an empty reward, which counts as 0."] += int((is_empty & is_clicked).sum())
    notes["{:,} rows have a reward but no click, so it counts as 0."] += int(((values > 0) & ~is_clicked).sum())
    return np.where(is_clicked & ~is_empty, values, 0).astype(np.float32)


def _parse_propensities(batch: RowBatch, roles: ColumnRoles, is_shown: Array) -> Array:
    """Return [rows] float64 propensities, which must be in (0, 1] where the mask `is_shown` is true."""
    values = parse_numbers(batch, roles["propensity"])
    batch.raise_for_invalid_rows(
        is_shown & ~((values > 0) & (values <= 1)),
        roles["propensity"],
        ", which is outside (0, 1]. Log the probability of this item at this position, or list the column in "
        "data.ignore.",
    )
    return values


def _try_parse_integers(column: pl.Series, max_value: int) -> Array | None:
    """Return int16 values if all cells are integers in [0, `max_value`], which need no further validation."""
    if column.dtype.is_integer() or column.dtype in (pl.Boolean, pl.String):
        numbers = column.cast(pl.Int16, strict=False)
        if not numbers.has_nulls() and (values := numbers.to_numpy()).min() >= 0 and values.max() <= max_value:
            return values
    return None
