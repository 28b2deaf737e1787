"""Candidate sets, their sharing between sessions, and session fingerprints."""

import numpy as np
import polars as pl
import pytest

from cltr.data.fingerprints import find_seen_sessions
from cltr.data.sources import TableSource
from cltr.data.table import input_table
from cltr.errors import InputError

HEADER = "session,query,item,position,click"


def get_candidates_by_session(dataset):
    """Return, for each session, a map from its candidate items to their features."""
    candidates = dataset.candidates
    values = [[None if v != v else v for v in row] for row in candidates.features.tolist()]
    row_ranges = (range(*candidates.offsets[query : query + 2]) for query in dataset.log.queries)
    return [{candidates.item_ids[row]: values[row] for row in row_range} for row_range in row_ranges]


def test_sessions_with_unshown_rows_share_only_identical_candidates(load):
    dataset = load(
        f"{HEADER},x\n1,q,a,1,1,1\n1,q,b,,,2\n2,q,b,1,0,2\n2,q,a,,0,1\n3,q,a,1,0,1\n3,q,b,,,5\n4,q,a,1,0,1\n5,q,a,,,1\n"
    )
    shared_candidates = {"a": [1], "b": [2]}
    assert get_candidates_by_session(dataset) == [
        shared_candidates,
        shared_candidates,
        {"a": [1], "b": [5]},
        {"a": [1]},
    ]
    assert dataset.log.queries.tolist() == [0, 0, 1, 2]
    assert set(dataset.candidates.query_ids) == {"q"}
    assert not dataset.log.shown_only
    assert "1 sessions show nothing and were left out." in dataset.ingestion_report.notes


def test_shown_items_share_rows_until_their_values_change(load):
    dataset = load(
        f"{HEADER},x\n1,q,a,1,1,1\n1,q,b,2,0,2\n2,q,a,1,0,7\n2,q,b,2,0,8\n3,q,c,1,0,3\n3,q,a,2,0,1\n4,q,b,1,0,8\n"
    )
    early, late = {"a": [1], "b": [2], "c": [3]}, {"a": [7], "b": [8]}
    assert get_candidates_by_session(dataset) == [early, late, early, late]
    assert dataset.log.shown_only and dataset.candidates.row_count == 5


@pytest.mark.parametrize("seed", range(8))
def test_random_logs_round_trip(seed, load, impressions):
    rng, rows = np.random.default_rng(seed), []
    for session in range(200):
        query, day, size = int(rng.integers(4)), int(rng.integers(3)), int(rng.integers(1, 16))
        for position, item in enumerate(rng.permutation(18)[:size].tolist(), 1):
            is_shown = seed % 2 or position < 4
            x = item + day * (query > 0) * (item % 3)
            rows.append((session, str(query), str(item), position if is_shown else None, int(rng.random() < 0.3), x))
    frame = pl.DataFrame(rows, [*HEADER.split(","), "x"], orient="row")
    frame = frame.with_columns(click=pl.col("click") * pl.col("position").is_not_null())
    dataset = load(frame.sample(fraction=1, shuffle=True, seed=seed))
    assert impressions(dataset).rows() == frame.drop_nulls("position").rows()
    logged = [{item: [x] for item, x in part["item", "x"].rows()} for part in frame.partition_by("session")]
    for actual, expected in zip(get_candidates_by_session(dataset), logged, strict=True):
        assert expected.items() <= actual.items() if dataset.log.shown_only else expected == actual
    assert len(set(zip(dataset.candidates.query_of_row, dataset.candidates.item_ids, strict=True))) == len(
        dataset.candidates.item_ids
    )


def test_row_order_is_independent_of_position_and_click(load):
    row = np.arange(4000)
    dataset = load(pl.DataFrame({"session": row // 2, "item": row, "position": row % 2, "click": row % 2 == 0}))
    assert 0.45 < (dataset.log.rows[dataset.log.clicks] % 2).mean() < 0.55


def test_without_a_session_each_row_is_a_list(load):
    dataset = load("query,item,position,click\nq,a,1,1\nq,b,1,0\nq,a,2,0\n")
    assert dataset.log.single_rows and dataset.log.offsets.tolist() == [0, 1, 2, 3]
    assert dataset.candidates.row_count == 2


def test_each_session_is_a_query_without_a_query_column(load):
    assert load("session,item,position,click\ns,a,1,1\nt,a,1,0\n").candidates.query_ids.to_list() == ["s", "t"]


FEATURES_BY_QUERY = pl.DataFrame({"query": [1, 1, 1, 2], "item": ["a", "b", "c", "a"], "x": [1.0, 2.0, 3.0, 4.0]})
FEATURES_BY_ITEM = pl.DataFrame({"item_id": ["a", "b", "c"], "x": [1.0, 2.0, 3.0]})


def test_features_by_query_are_the_candidates(load):
    dataset = load(f"{HEADER},age\n1,1,a,1,1,30\n1,1,z,2,0,30\n2,1,b,1,0,40\n", features_frame=FEATURES_BY_QUERY)
    assert get_candidates_by_session(dataset) == [
        {"a": [30, 1], "b": [30, 2], "c": [30, 3], "z": [30, None]},
        {"a": [40, 1], "b": [40, 2], "c": [40, 3]},
    ]
    assert not dataset.log.shown_only
    assert any(note.startswith("1 candidates have no row") for note in dataset.ingestion_report.notes)
    assert any("1 rows match no candidate" in note for note in dataset.ingestion_report.notes)


def test_shown_only_column_restricts_candidates_to_shown_items(load):
    dataset = load(f"{HEADER},bm25\n1,1,a,1,1,9\n1,1,b,2,0,8\n", features_frame=FEATURES_BY_QUERY)
    assert get_candidates_by_session(dataset) == [{"a": [9, 1], "b": [8, 2]}]
    assert dataset.log.shown_only


def test_features_by_item(load):
    text = f"{HEADER}\n1,q,a,1,1\n2,r,b,1,0\n"
    assert get_candidates_by_session(load(text, features_frame=FEATURES_BY_ITEM)) == [{"a": [1]}, {"b": [2]}]
    catalogue = load(text, features_frame=FEATURES_BY_ITEM, candidates="catalogue")
    assert get_candidates_by_session(catalogue) == 2 * [{"a": [1], "b": [2], "c": [3]}]
    assert not catalogue.log.shown_only


def test_a_catalogue_from_the_log_alone(load):
    dataset = load(
        f"{HEADER},age,price,match\n1,q,a,1,1,30,5,1\n1,q,b,2,0,30,6,2\n2,q,c,1,0,40,7,3\n2,q,a,2,0,40,5,4\n",
        candidates="catalogue",
    )
    assert get_candidates_by_session(dataset) == [{"a": [age, 5], "b": [age, 6], "c": [age, 7]} for age in (30, 40)]
    assert dataset.ingestion_report.columns["match"].startswith("unused")


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (pl.DataFrame({"item": ["a", "a"], "x": [1, 2]}), "row 2: 'item' is 'a', which an earlier row gives other"),
        (pl.DataFrame({"item": ["A"], "x": [1]}), "no row for any item"),
        (pl.DataFrame({"sku": ["a"], "x": [1]}), "features frame has no item column"),
    ],
)
def test_invalid_feature_tables_are_rejected(features, message, load):
    with pytest.raises(InputError, match=message):
        load(f"{HEADER}\n1,q,a,1,1\n", features_frame=features)


def read_candidates(frame, names, categories=(), features=None):
    return TableSource().with_tables(frame, features).read_candidates(names, categories).candidates


def test_rows_to_score_keep_their_order_and_types():
    frame = pl.DataFrame(
        {"Query": ["q", "r", "q"], "item": ["007", "7", "007"], "RANK": [3, 1, 2], "zip": [10, 99, None], "more": 0}
    )
    candidates = read_candidates(frame, ["zip", "rank"], ["zip"])
    order = candidates.input_order
    assert candidates.feature_names == ("rank", "zip") and candidates.categories == {"zip": ("10", "99")}
    np.testing.assert_array_equal(candidates.features[order], [[3, 0], [1, 1], [2, np.nan]])
    assert candidates.item_ids.gather(order).to_list() == ["007", "7", "007"]
    assert candidates.query_ids.gather(candidates.query_of_row[order]).to_list() == ["q", "r", "q"]


def test_rows_to_score_need_no_ids_and_may_have_a_features_table():
    without_ids = read_candidates(pl.DataFrame({"x": [5.0, None, 6.0]}), ["x"])
    assert (without_ids.offsets.tolist(), without_ids.item_ids.to_list()) == ([0, 3], ["1", "2", "3"])
    joined = read_candidates(pl.DataFrame({"query": ["2", "1"], "item": ["a", "c"]}), ["x"], features=FEATURES_BY_QUERY)
    assert joined.features.tolist() == [[4], [3]]


def test_rows_to_score_reject_text_in_a_numeric_feature():
    with pytest.raises(InputError, match="row 2: 'x' is 'cheap'"):
        read_candidates(pl.DataFrame({"x": ["1", "cheap", "2"]}), ["x"])


def test_fingerprints_depend_on_the_session_not_the_file(load, shop):
    full_fingerprints = load(shop).log.fingerprints
    assert len(set(full_fingerprints)) == 60
    later = load(shop.filter(pl.col("session") > 20).drop("price", "user")).log.fingerprints
    assert later.tolist() == full_fingerprints[20:].tolist()
    assert find_seen_sessions(later, full_fingerprints[:30]).tolist() == [True] * 10 + [False] * 30
    other = load(shop.with_columns(pl.col("time").str.replace("2024", "2025"))).log.fingerprints
    assert not set(other) & set(full_fingerprints)


@pytest.mark.parametrize("session", ["session", "session,query"])
@pytest.mark.parametrize("floats", [["session"], ["query"], ["item"], ["session", "query", "item"]])
def test_sessions_are_recognised_after_their_ids_were_saved_as_floats(load, shop, session, floats):
    integer_ids = shop.with_columns(query=pl.col("query").str.len_chars(), item=pl.col("item").str.slice(1).cast(int))
    saved = integer_ids.with_columns(pl.col(floats).cast(pl.Float64)).write_csv()
    first, second = (load(table, columns={"session": session}).log.fingerprints for table in (integer_ids, saved))
    assert len(set(first)) == 60 and first.tolist() == second.tolist()


def test_zero_fraction_is_stripped_only_from_integer_id_parts(load):
    sessions = ["5.0 x", "5 x", "x| 5.0", "x| 5", "v5.0", "v5"]
    frame = pl.DataFrame({"session": sessions, "item": "a", "position": 1, "click": 1})
    assert load(frame).log.session_count == len(sessions)


def test_fingerprints_never_change(load):
    """Saved models store fingerprints."""
    assert load(f"{HEADER},time\n1,q,a,1,1,5\ns,7,007,2,0,6\n").log.fingerprints.tolist() == [
        10451216379673563259,
        9456275637626859378,
    ]


def test_logs_with_equal_sequential_ids_share_no_session(load):
    row = np.arange(400)
    fixed_ranking = pl.DataFrame({"session": row // 2, "query": "q", "item": row % 2, "position": row % 2})
    for frame in (fixed_ranking, fixed_ranking.drop("session")):
        first, second = (load(frame.with_columns(click=np.random.default_rng(s).random(400) < 0.2)) for s in (0, 1))
        assert not find_seen_sessions(second.log.fingerprints, first.log.fingerprints).any()
        assert find_seen_sessions(first.log.fingerprints, first.log.fingerprints).all()


@pytest.mark.parametrize("distinct_count", [40, 300, 600])
def test_preallocated_records_keep_their_values_when_rows_repeat_later(distinct_count, load, impressions, monkeypatch):
    monkeypatch.setattr(input_table, "BATCH_CELLS", 1)
    monkeypatch.setattr(input_table, "MIN_BATCH_ROWS", 7)
    rows, values = np.arange(600), np.random.default_rng(0).random((distinct_count, 2), np.float32)
    items = rows % distinct_count
    log = pl.DataFrame(
        {"session": rows // 4, "query": items // 4, "item": items, "position": rows % 4 + 1, "click": rows % 3 == 0}
    ).with_columns(x=values[items, 0], y=values[items, 1])
    dataset = load(log)
    assert dataset.candidates.features.shape == values.shape
    assert impressions(dataset)["x", "y"].equals(log["x", "y"])
