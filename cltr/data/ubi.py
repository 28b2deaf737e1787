"""OpenSearch User Behavior Insights: query and event records, joined into a click table.

UBI's `query_id` names one request, which is our session, and its `user_query` is our query. Each page of results
is a request of its own, also where it reuses a `query_id`, and keeps its absolute positions.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cltr.data import json_lines, ragged
from cltr.data.dataset import NoteCounter
from cltr.data.limits import MAX_POSITION
from cltr.data.options import ReaderOptions
from cltr.data.ragged import Array
from cltr.data.table.files import open_frame
from cltr.data.table.input_table import InputTable
from cltr.data.table.paths import find_shards
from cltr.data.table.position_base import PositionBase, infer_position_base
from cltr.data.table.timestamps import convert_epoch_to_seconds, parse_timestamps
from cltr.errors import InputError

_TEXT_FIELDS = ("query_id", "user_query", "action_name", "application", "client_id", "user_id", "timestamp")
_HIT_FIELDS = ("query_response_hit_ids", "query_response_object_ids")
_BULK_ACTIONS = ("index", "create")
_PAGE_KEY = ("session", "offset")
# If more pages than this share were reordered, an order of hits that agrees with a few impressions is not trusted.
_MAX_REORDERED_SHARE = 0.05
_BLOCK_RECORDS = 50_000
# The schema of the attributes varies by producer, so they are read as JSON strings and queried by path.
_RECORD_SCHEMA: dict[str, Any] = {
    **dict.fromkeys((*_TEXT_FIELDS, "query", "event_attributes"), pl.String),
    **dict.fromkeys(_HIT_FIELDS, pl.List(str)),
}
_LINE_SCHEMA: dict[str, Any] = {
    **_RECORD_SCHEMA,
    "_source": pl.Struct(_RECORD_SCHEMA),
    **dict.fromkeys(_BULK_ACTIONS, pl.String),
}


def read_ubi(path: Path, options: ReaderOptions) -> InputTable:
    """Join the query and event records under `path` into one row for each shown item of each request."""
    notes = NoteCounter()
    shards = find_shards(path, (".ndjson", ".jsonl", ".json"))
    records = _read_records(shards.files)
    requests = _deduplicate_requests(records.filter(pl.col("action").is_null()), notes)
    if requests.is_empty():
        raise InputError(
            f"{path} has no UBI query record, which is one with a query_id and no action_name. "
            "Export ubi_queries as well as ubi_events, and name a directory that holds both."
        )
    all_events = records.filter(pl.col("action").is_not_null())
    events = all_events.join(requests, on="session", how="semi")
    notes["{:,} events match no request and were left out."] += len(all_events) - len(events)
    is_click = pl.col("action").is_in([action.lower() for action in options.click_actions])
    is_impression = pl.col("action") == "impression"
    clicks, impressions = events.filter(is_click), events.filter(is_impression)
    unused = events.filter(~is_click & ~is_impression)
    unused_note = f"{len(unused):,} events ({_format_actions(unused)}) are not in data.click_actions and were not used."

    returned = _explode_hits(requests, notes)
    viewed = _convert_ordinals(impressions, clicks, path, options.position_base, notes)
    shown = _merge_positions(returned, _assign_pages(viewed, returned, requests, notes), notes)
    if shown.is_empty():
        raise InputError(f"{path} does not say what was shown. Log query_response_hit_ids, or impression events.")
    without_hits = requests.join(shown, on=_PAGE_KEY, how="anti")
    notes["{:,} requests have neither hits nor impressions and were left out."] += len(without_hits)
    unmatched_count = len(clicks.join(shown, on=["session", "item"], how="anti"))
    notes["{:,} clicks are on an item that their request did not show, and were left out."] += unmatched_count
    if unmatched_count == len(clicks):
        raise InputError(
            f"{path} has no click on a shown item. Its actions are: {_format_actions(all_events)}. Name the clicks in "
            "data.click_actions, and check that they carry a query_id and event_attributes.object.object_id."
        )
    is_later_page = pl.col("offset") > pl.col("offset").min().over("session")
    page_id = pl.when(is_later_page).then(pl.format("{} (from {})", "session", "offset")).otherwise("session")
    page_count = len(requests.filter(pl.col("offset") > 0))
    notes["{:,} requests are later pages, each a session of its own with positions after its `from`."] += page_count
    rows = (
        shown.join(clicks.group_by("session", "item").agg(click=pl.len()), on=["session", "item"], how="left")
        .join(requests.drop("hits"), on=_PAGE_KEY)
        .with_columns(pl.col("click").fill_null(0), session=page_id)
        .drop("offset")
        .sort("session", "position", "item")
    )
    rows = rows.drop(column for column in ("user", "time") if not rows[column].count())
    file = open_frame(rows, f"{path} (as a table)")
    messages = shards.notes + notes.format_notes() + [unused_note] * bool(len(unused))
    return InputTable(str(path), [file], options.ignore, messages)


def _format_actions(events: pl.DataFrame) -> str:
    return ", ".join(events["action"].unique().sort().head(12)) or "none"


def _read_records(files: Iterable[Path]) -> pl.DataFrame:
    """Small files are converted together, since each conversion has a fixed cost."""
    records, pending = [], pl.DataFrame(schema=_LINE_SCHEMA)
    for frame in (frame for file in files for frame in json_lines.iterate_frames(file, _LINE_SCHEMA)):
        if len(pending.vstack(frame, in_place=True)) >= _BLOCK_RECORDS:
            records.append(_extract_fields(pending.rechunk()))
            pending = pending.clear()
    return pl.concat([*records, _extract_fields(pending.rechunk())])


def _extract_fields(lines: pl.DataFrame) -> pl.DataFrame:
    """Select the used fields, whether a line is a bare record or wraps it in `_source`."""
    lines = lines.filter(pl.all_horizontal(pl.col(*_BULK_ACTIONS).is_null()) | pl.col("query_id").is_not_null())
    fields = lines.select(pl.coalesce(name, pl.col("_source").struct[name]) for name in _RECORD_SCHEMA)
    fields = fields.with_columns(pl.col(*_TEXT_FIELDS).str.strip_chars().replace("", None))
    attributes = pl.col("event_attributes").str
    offset = pl.col("query").str.json_path_match("$.from").cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    return fields.select(
        session="query_id",
        query="user_query",
        offset=offset.fill_null(0).clip(0, MAX_POSITION),
        action=pl.col("action_name").str.to_lowercase(),
        application=pl.col("application").fill_null(""),
        user=pl.coalesce("user_id", "client_id"),
        time=pl.Series(_parse_seconds(fields["timestamp"]), nan_to_null=True),
        hits=pl.coalesce(pl.when(pl.col(name).list.len() > 0).then(name) for name in _HIT_FIELDS),
        item=attributes.json_path_match("$.object.object_id"),
        ordinal=attributes.json_path_match("$.position.ordinal").cast(pl.Float64, strict=False),
    )


def _parse_seconds(text: pl.Series) -> Array:
    numbers = text.cast(pl.Float64, strict=False)
    epoch_seconds = convert_epoch_to_seconds(numbers.to_numpy())
    return np.fmin(epoch_seconds, parse_timestamps(text.set(numbers.is_not_null(), None)))


def _deduplicate_requests(queries: pl.DataFrame, notes: NoteCounter) -> pl.DataFrame:
    """Return one row for each request. A page may send several searches under one id, such as facets without hits."""
    keyed = queries.drop_nulls("session")
    requests = (
        keyed.sort(pl.col("hits").is_null(), "time", pl.col("hits").list.join(" "), nulls_last=True)
        .group_by(_PAGE_KEY)
        .agg(pl.col("query", "user", "time").drop_nulls().first(), pl.col("hits").first())
    )
    notes["{:,} records have neither a query_id nor an action_name and were left out."] += len(queries) - len(keyed)
    duplicate_count = len(keyed) - len(requests)
    notes["{:,} query records repeat a query_id and a page; the first with hits was kept."] += duplicate_count
    return requests


def _explode_hits(requests: pl.DataFrame, notes: NoteCounter) -> pl.DataFrame:
    hits = requests.drop_nulls("hits").select(*_PAGE_KEY, item="hits").explode("item")
    hits = hits.with_columns(position=pl.col("offset") + pl.int_range(1, pl.len() + 1).over(_PAGE_KEY))
    keyed = hits.filter(pl.col("item") != "")
    notes["{:,} hits have no id and leave a gap."] += len(hits) - len(keyed)
    return keyed


def _convert_ordinals(
    impressions: pl.DataFrame, clicks: pl.DataFrame, path: Path, position_base: int | None, notes: NoteCounter
) -> pl.DataFrame:
    """Add a 1-based `position` to the impressions. The base of the ordinals is inferred for each application."""
    valid = impressions.filter(pl.col("item") != "", pl.col("ordinal").is_between(0, 2**31))
    notes["{:,} impressions lack an item or an ordinal and were left out."] += len(impressions) - len(valid)
    valid = valid.select("session", "item", "time", "application", position=pl.col("ordinal").cast(pl.Int64))
    zero_based = []
    for (application,), rows in valid.group_by("application"):
        inferred = PositionBase.ZERO if position_base == 0 else _infer_ordinal_base(rows, clicks)
        if inferred == PositionBase.MIXED or (inferred == PositionBase.ZERO and position_base == 1):
            cause = "data.position_base is 1" if position_base else "its other requests count from 1"
            raise InputError(
                f"{path}: query_id {rows.filter(position=0)['session'][0]!r} of application {application!r} has "
                f"ordinal 0, but {cause}. Give each application one base, or set data.position_base=0 if all count "
                "from 0 and an advert may take the top slot."
            )
        if inferred == PositionBase.ZERO:
            zero_based.append(application)
    viewed = valid.with_columns(pl.col("position") + pl.col("application").is_in(zero_based))
    viewed = viewed.filter(pl.col("position") > 0)
    stray_count = len(valid) - len(viewed)
    notes["{:,} impressions have ordinal 0 where the others count from 1, and were left out."] += stray_count
    return viewed


def _infer_ordinal_base(impressions: pl.DataFrame, clicks: pl.DataFrame) -> PositionBase:
    if impressions["position"].min():
        return PositionBase.ONE
    clicked = clicks.select("session", "item", click=True).unique()
    rows = impressions.join(clicked, on=["session", "item"], how="left")
    rows = rows.sort("session", "position", "item").unique(["session", "position"], keep="first", maintain_order=True)
    return infer_position_base(
        ragged.compute_offsets(rows["session"].unique_counts().to_numpy()),
        rows["position"].clip(0, MAX_POSITION).cast(pl.Int16).to_numpy(writable=True),
        rows["click"].is_not_null().to_numpy(writable=True),
    )


def _assign_pages(
    viewed: pl.DataFrame, returned: pl.DataFrame, requests: pl.DataFrame, notes: NoteCounter
) -> pl.DataFrame:
    """Give each impression its absolute position and the `offset` of its page. Ordinals may restart on each page."""
    position = pl.col("position")
    viewed = (
        viewed.join(returned.group_by("session", "item").agg(hit=pl.min("offset")), on=["session", "item"], how="left")
        .join(requests.group_by("session").agg(first=pl.min("offset")), on="session")
        .with_columns(hit=pl.coalesce("hit", "first"))
        .with_columns(position + pl.col("hit") * (position.max().over("session", "hit") <= pl.col("hit")))
        .sort("position")
        .join_asof(
            requests.select(_PAGE_KEY).sort("offset"),
            left_on="position",
            right_on="offset",
            by="session",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .with_columns(offset=pl.coalesce("offset", "first"))
    )
    # Filtering or sorting a page shows other items under the same query_id; what the user saw first counts.
    first = viewed.sort("time", "item", nulls_last=True).unique(["session", "position"], keep="first")
    notes["{:,} impressions are at a position that their request had already filled."] += len(viewed) - len(first)
    return first.select(returned.columns)


def _merge_positions(returned: pl.DataFrame, viewed: pl.DataFrame, notes: NoteCounter) -> pl.DataFrame:
    """Impressions take precedence over hits. Hits that they confirm also supply the rows that have no impression."""
    viewed_pages = viewed.select(_PAGE_KEY).unique().join(returned, on=_PAGE_KEY, how="semi")
    reordered = viewed.join(returned, on=returned.columns, how="anti").join(viewed_pages, on=_PAGE_KEY, how="semi")
    reordered = reordered.select(_PAGE_KEY).unique()
    note = "{:,} requests have impressions that differ from their hits; the impressions give the positions."
    notes[note] += len(reordered)
    is_reranked = len(reordered) > _MAX_REORDERED_SHARE * len(viewed_pages)
    hits = returned.join(viewed_pages if is_reranked else reordered, on=_PAGE_KEY, how="anti")
    if is_reranked:
        notes["{:,} requests have no impression, so their hits give the positions."] += hits.n_unique(_PAGE_KEY)
    shown = pl.concat([hits, viewed.join(hits, on=_PAGE_KEY, how="anti")])
    hits_without_impression = returned.join(shown, on=["session", "item"], how="anti")
    notes["{:,} hits of reordered requests have no impression and were left out."] += len(hits_without_impression)
    # A click names no page, so it could not be attributed if its item were on two.
    distinct = shown.filter(pl.col("offset") == pl.col("offset").min().over("session", "item"))
    notes["{:,} items recur on a later page of their query_id and were left out there."] += len(shown) - len(distinct)
    return distinct
