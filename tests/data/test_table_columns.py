"""Column roles, feature inference, and rejection of invalid values."""

import numpy as np
import polars as pl
import pytest

from cltr.data import limits
from cltr.errors import InputError

HEADER = "session,item,position,click"


@pytest.mark.parametrize("position_base", [0, 1])
def test_positions_start_at_0_or_1_and_keep_their_gaps(position_base, load):
    log = load(f"{HEADER}\n1,b,{position_base + 3},1\n1,a,{position_base},0\n2,a,{position_base + 1},0\n").log
    assert (log.positions.tolist(), log.clicks.tolist()) == ([0, 3, 1], [False, True, False])


def test_clicks_parse_from_counts_and_booleans(load):
    dataset = load(
        f"{HEADER}\n" + "".join(f"1,{n},{n},{c}\n" for n, c in enumerate(["3", "TRUE", "false", "", "0", "t"]))
    )
    assert dataset.log.clicks.tolist() == [True, True, False, False, False, True]
    assert "1 rows have several clicks, which count as one." in dataset.ingestion_report.notes
    assert "1 shown rows have an empty click, which counts as no click." in dataset.ingestion_report.notes


def test_optional_roles(load):
    dataset = load(
        f"{HEADER},query,propensity_score,logging_score,randomized,ranker,user,device,page,paid,label,new\n"
        "1,a,1,1,q,0.5,2.5,true,x,bo,phone,grid,9.5,2,0.1\n"
        "1,b,2,0,q,0.25,1.5,true,x,bo,phone,grid,3,,0.7\n"
        "2,a,1,1,q,1,2.5,false,y,bo,desk,grid,,2,0.1\n"
        "3,a,1,0,q,1,2.5,false,x,,desk,grid,0,2,0.1\n",
        columns={"context": "device,page", "reward": "paid"},
        target_column="new",
    )
    candidates, log = dataset.candidates, dataset.log
    assert candidates.feature_names == ()
    assert log.propensities.tolist() == [0.5, 0.25, 1, 1]
    assert log.rewards.tolist() == [9.5, 0, 0, 0]
    assert log.randomized.tolist() == [True, False, False]
    assert log.rankers[0] == log.rankers[2] != log.rankers[1]
    assert log.users[0] == log.users[1] != log.users[2]
    assert [candidates.context_names[c] for c in candidates.contexts[log.queries]] == ["phone | grid"] + 2 * [
        "desk | grid"
    ]
    assert candidates.logging_scores[log.rows].tolist() == [2.5, 1.5, 2.5, 2.5]
    assert candidates.target_scores[log.rows].tolist() == [0.1, 0.7, 0.1, 0.1]
    np.testing.assert_array_equal(candidates.labels[log.rows], [2, np.nan, 2, 2])
    assert "1 rows have a reward but no click, so it counts as 0." in dataset.ingestion_report.notes
    assert "1 clicks have an empty reward, which counts as 0." in dataset.ingestion_report.notes
    assert dataset.ingestion_report.columns["paid"] == "reward"


def test_missing_and_infinite_values(load, impressions):
    cells = ["", "NULL", "NaN", "n/a", "inf", "1e40", " 1e7 ", "−2"]
    dataset = load(f"{HEADER},x\n" + "".join(f"{n},a{n},1,{n % 2},{cell}\n" for n, cell in enumerate(cells)))
    assert impressions(dataset)["x"].to_list() == [None] * 6 + [1e7, -2]
    assert "2 feature values are infinite in float32 and were read as missing." in dataset.ingestion_report.notes


def test_outcomes_position_proxies_and_free_text_are_dropped(load, shop, arrays):
    click, position, row = pl.col("click"), pl.col("position"), pl.int_range(pl.len())
    leaks = {
        "booked": click * (row % 2),
        "dwell": pl.when(click == 1).then(row + 0.5),
        "wait": pl.when(click == 1).then(row).otherwise(-1),
        "skipped": 1 - click,
        "payment": pl.when(click == 1).then(pl.lit("card")),
    }
    position_proxies = {"rank": position - 1, "discount": 1 / position, "fold": (position > 2).cast(str) + "!"}
    unusable = {
        "trace": "t" + row.cast(str),
        "title": "a very fine thing named " + pl.col("item"),
        "added": pl.lit("2020-01-01"),
        "tags": pl.concat_list("item"),
        "nothing": pl.lit(None, pl.String),
        "item_id": row,
    }
    dataset = load(shop.with_columns(**leaks, **position_proxies, **unusable))
    assert arrays(dataset) == arrays(load(shop))
    descriptions = dataset.ingestion_report.columns
    assert {descriptions[name] for name in leaks} == {"unused: an outcome, set only on clicked rows"}
    assert {descriptions[name] for name in position_proxies} == {"unused: it restates the position"}
    assert all(descriptions[name].startswith("unused") for name in unusable)
    assert "free text" in descriptions["trace"] and "free text" in descriptions["title"]


def test_one_late_counterexample_prevents_a_leakage_flag(load):
    row = np.arange(60_000)
    rare = np.isin(row, [0, 59_999])
    frame = pl.DataFrame({"session": row // 2, "item": row % 7, "position": row % 2, "click": row % 2 == 0, "x": rare})
    assert load(frame).candidates.feature_names == ("x",)


def test_a_fixed_ranking_keeps_its_features(load):
    assert load(f"{HEADER},x\n1,a,1,1,5\n1,b,2,0,3\n2,a,1,0,5\n2,b,2,0,3\n").candidates.feature_names == ("x",)


def test_listed_features_categories_and_ignored_columns(load, shop, impressions):
    frame = shop.with_columns(zip=pl.col("item").str.slice(1).cast(int) % 2 + 10, booked="click")
    dataset = load(frame, feature_columns=["zip", "booked"], categories=["zip"], ignore=["time"])
    assert dataset.candidates.feature_names == ("booked", "zip")
    assert impressions(dataset)["zip"].to_list() == frame["zip"].cast(str).to_list()
    assert dataset.log.times is None
    assert any("'booked'" in note and "listed" in note for note in dataset.ingestion_report.notes)


def test_a_repeated_item_keeps_its_highest_row(load, impressions):
    dataset = load(f"{HEADER}\n1,a,1,0\n1,a,1,1\n1,b,2,0\n1,b,3,1\n1,c,4,0\n")
    assert impressions(dataset).select("item", "position", "click").rows() == [("a", 1, 1), ("b", 2, 0), ("c", 4, 0)]
    assert "2 rows repeat an item within a session; only its highest row was kept." in dataset.ingestion_report.notes
    assert "1 clicks were on those repeats." in dataset.ingestion_report.notes


def test_composite_session_key(load):
    text = f"{HEADER},query\n1,a,1,1,x\n1,b,1,0,y\n"
    with pytest.raises(InputError, match=r"row 3: 'query' is 'y'.*data.columns.session='session,query'"):
        load(text)
    dataset = load(text, columns={"session": "session,query"})
    assert (dataset.log.session_count, dataset.candidates.query_ids.to_list()) == (2, ["x", "y"])


def test_a_column_in_two_roles(load):
    text = "session,item,position,label,logging_score\n1,a,1,1,0.5\n"
    candidates = load(text, columns={"click": "label"}, target_column="logging_score").candidates
    assert candidates.logging_scores.tolist() == candidates.target_scores.tolist() == [0.5]
    assert candidates.labels is None


def test_high_cardinality_text_is_categorical_only_on_request(load):
    row = np.arange(1200)
    frame = pl.DataFrame({"item": row, "position": 1, "click": row % 2, "seller": [f"s{n % 300}" for n in row]})
    assert "free text" in load(frame).ingestion_report.columns["seller"]
    categories = load(frame.with_columns(empty=None), categories=["seller", "empty"]).candidates.categories
    assert (len(categories["seller"]), categories["empty"]) == (300, ())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("s,a,1,1,1\nt,a,1,0,1\n\ns,b,1,0,1", "rows 2, 5: session 's' has two items at position 1"),
        ("1,a,1,1,0\n1,b,2,0,1\n1,c,3,0,1.5", r"rows 2, 4: 'propensity' is '0', which is outside \(0, 1\]"),
        ("1,a,1,0,1\n1,b,2,,1", "has no click"),
        ("1,a,1,1,1\n1,b,,1,1", "row 3: 'click' is '1', but the position is empty"),
        ("1,a,1,0.5,1", "row 2: 'click' is '0.5'"),
        ("1,a,-1,1,1", "row 2: 'position' is '-1'"),
        ("1,a,1.5,1,1", "row 2: 'position' is '1.5'"),
        ("1,a,32001,1,1", "row 2: .* limit of 32,000"),
        ("1,a,1,1,1\n1,,2,0,1", "row 3: 'item' is empty"),
        ("1,a,1,1,1\n,b,2,0,1", "row 3: 'session' is empty"),
    ],
)
def test_errors_name_the_invalid_rows(rows, message, load):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        load(f"{HEADER},propensity\n{rows}\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"columns": {"reward": "prise"}},
            "no column 'prise', which data.columns.reward names. The nearest is 'price'",
        ),
        ({"target_column": "new"}, "which target.column names"),
        ({"target_column": "price"}, "'price' is empty. The target needs a score"),
        ({"ignore": ["position"]}, "has no position column. Name it with data.columns.position"),
        ({"ignore": ["prize"]}, "which data.ignore names"),
        ({"feature_columns": ["click"]}, "'click' is the click column"),
        ({"time_format": "%H"}, "data.time_format"),
        ({"candidates": "all"}, "logged, catalogue"),
    ],
)
def test_invalid_options_are_rejected(options, message, load, shop):
    with pytest.raises(InputError, match=message):
        load(shop, **options)


def test_a_list_of_20_000_items(load):
    positions = np.random.default_rng(0).permutation(20_000)
    dataset = load(pl.DataFrame({"session": 1, "item": positions, "position": positions, "click": positions == 19_999}))
    assert dataset.candidates.item_ids.gather(dataset.log.rows).cast(int).to_list() == list(range(20_000))
    assert dataset.log.positions[dataset.log.clicks].tolist() == [19_999]


def test_size_limits_are_enforced(load):
    with pytest.raises(InputError, match="limit of 100,000"):
        load(",".join(f"c{n}" for n in range(limits.MAX_FEATURES + 1)) + "\n")
    with pytest.raises(InputError, match="line longer than 16 MB"):
        load("x" * (limits.MAX_LINE_BYTES + (1 << 17)))
    row = np.arange(limits.MAX_CATEGORY_VALUES + 1)
    frame = pl.DataFrame({"item": row, "position": 1, "click": row % 2, "code": row})
    with pytest.raises(InputError, match="'code' has more values than the limit"):
        load(frame, categories=["code"])
    with pytest.raises(InputError, match="10,000,200,001 rows"):
        load(frame.with_columns(logging_score=0.5), candidates="catalogue")
