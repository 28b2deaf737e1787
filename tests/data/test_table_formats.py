"""Every supported file format and dialect gives the same arrays."""

import gzip
import json
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from cltr.data.table import input_table, short_rows
from cltr.errors import InputError

HEADER = "session,item,position,click"


def test_table_round_trips(load, shop, impressions):
    dataset = load(shop)
    actual = impressions(dataset)
    for column in ("query", "item", "position", "click", "price", "brand", "in_stock"):
        assert actual[column].to_list() == shop[column].to_list(), column
    assert dataset.log.times[1] == datetime(2024, 3, 13, 10, 1, tzinfo=UTC).timestamp()
    assert (dataset.ingestion_report.rows, dataset.candidates.row_count, dataset.candidates.query_count) == (240, 18, 3)
    assert dataset.ingestion_report.columns["brand"] == "feature: a category of 3 values"


def write_spreadsheet_csv(frame, path):
    text = frame.with_columns(pl.col("in_stock").cast(str).str.to_uppercase()).write_csv(
        separator=";", decimal_comma=True, line_terminator="\r\n"
    )
    lines = text.split("\r\n")
    path.write_text("\r\n".join([*lines[:9], ";" * 9, "", *lines[9:], ";" * 9]), encoding="utf-8-sig", newline="")


WRITERS = {
    "a.csv": pl.DataFrame.write_csv,
    "a.CSV.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode())),
    "a.tsv": lambda frame, path: frame.write_csv(path, separator="\t"),
    "a.parquet": pl.DataFrame.write_parquet,
    "a.feather": pl.DataFrame.write_ipc,
    "a.jsonl": pl.DataFrame.write_ndjson,
    "quoted [1] données.csv": lambda frame, path: frame.write_csv(path, quote_style="always", null_value="NULL"),
    "spreadsheet.csv": write_spreadsheet_csv,
    "titled.csv": lambda frame, path: path.write_bytes(f"Export, March\n\n{frame.write_csv()}".encode()),
    "mac.csv": lambda frame, path: frame.write_csv(path, line_terminator="\r"),
    "trailing.csv": lambda frame, path: frame.write_csv(path, line_terminator=",\n"),
    "pandas.csv": lambda frame, path: frame.to_pandas().to_csv(path),
    "typed.parquet": lambda frame, path: frame.with_columns(
        pl.col("time").str.to_datetime(time_zone="UTC").dt.convert_time_zone("Asia/Tokyo"),
        pl.col("click").cast(bool),
        pl.col("session", "position").cast(float),
        pl.col("brand", "item").cast(pl.Categorical),
    ).write_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_format_does_not_affect_arrays(name, load, shop, arrays, tmp_path):
    WRITERS[name](shop, tmp_path / name)
    assert arrays(load(tmp_path / name)) == arrays(load(shop))


def test_frame_type_does_not_affect_arrays(load, shop, arrays):
    expected = arrays(load(shop))
    for frame in (shop.lazy(), shop.to_pandas(), shop.to_pandas().set_index("session")):
        assert arrays(load(frame)) == expected


def test_blank_rows_are_counted(load, shop, tmp_path):
    write_spreadsheet_csv(shop, tmp_path / "a.csv")
    report = load(tmp_path / "a.csv").ingestion_report
    assert report.rows == 240
    assert "4 blank rows were skipped." in report.notes


def test_hive_partitioned_directory_and_glob(load, shop, arrays, tmp_path):
    for (brand,), part in shop.group_by("brand"):
        directory = tmp_path / "log" / f"brand={brand.replace(',', '%2C')}"
        directory.mkdir(parents=True)
        part.drop("brand").select(reversed(part.drop("brand").columns)).write_parquet(directory / "0.parquet")
        (directory / "_SUCCESS").touch()
    assert arrays(load(tmp_path / "log")) == arrays(load(tmp_path / "log/*/*.parquet")) == arrays(load(shop))


@pytest.mark.parametrize("dropped", [[], ["time"], ["query"], ["session"], ["session", "query", "time"]])
def test_result_is_invariant_to_row_order_column_order_and_names(dropped, load, shop, arrays, monkeypatch):
    clean = shop.drop(dropped)
    expected = arrays(load(clean))
    shuffled = clean.sample(fraction=1, shuffle=True, seed=1).select(reversed(clean.columns))
    shuffled = shuffled.rename({"item": "prop", "position": " Position ", "click": "CLICKED", "user": "User ID"})
    for name in ("BATCH_CELLS", "SAMPLE_CELLS"):
        monkeypatch.setattr(input_table, name, 0)
    monkeypatch.setattr(input_table, "MIN_BATCH_ROWS", 37)
    assert arrays(load(shuffled, columns={"item": "prop"})) == expected


@pytest.mark.parametrize("times", [[1, 1, 2, 2], [2, 2, 1, 1], [1, 1, 1, 1]])
@pytest.mark.parametrize("sessions", [[1, 2, 3, 4], [2, 1, 3, 4], [3, 4, 1, 2]])
def test_sessions_are_sorted_by_time_then_id(sessions, times, load, impressions):
    timestamps = [f"2024-03-0{time} 10:00:00" for time in times]
    frame = pl.DataFrame({"session": sessions, "time": timestamps, "item": sessions}).with_columns(position=1, click=1)
    expected = [str(session) for _, session in sorted(zip(times, sessions, strict=True))]
    assert impressions(load(frame))["item"].to_list() == expected


SPECIAL_IDS = [
    "007",
    "7",
    "7.0",
    "-0",
    "12345678901234567",
    "12345678901234568",
    "9" * 25,
    "NULL",
    "<b>",
    "=1+1",
    "${x}",
]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_ids_and_column_names_stay_text(name, load, impressions, tmp_path):
    special_columns = {"^.*$": 1.0, "*": 2.0, "<b>": 3.0, "=1+1": 4.0, "${x}": 5.0}
    frame = pl.DataFrame(
        [{"session": i, "query": i, "item": i, "position": 1, "click": 1, **special_columns} for i in SPECIAL_IDS]
    )
    # Only as a session is 7.0 the same as 7.
    WRITERS[name](frame.with_columns(pl.col("session").replace("7.0", "7.00")), tmp_path / name)
    dataset = load(tmp_path / name)
    assert dataset.log.session_count == len(SPECIAL_IDS)
    assert sorted(dataset.candidates.item_ids) == sorted(SPECIAL_IDS)
    assert dataset.candidates.query_ids.to_list() == dataset.candidates.item_ids.to_list()
    assert dict(zip(dataset.candidates.feature_names, dataset.candidates.features[0], strict=True)) == special_columns


def test_json_lines_keep_long_integers_and_late_keys(load, tmp_path):
    records = [{"session": n, "item": 10**19 + n, "position": 1, "click": True} for n in range(300)]
    records[-2]["price"], records[-1]["price"] = float("nan"), 2.5
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)), encoding="utf-8-sig")
    candidates = load(tmp_path / "a.jsonl").candidates
    assert (candidates.item_ids[-1], candidates.features[-1, 0]) == (str(10**19 + 299), 2.5)
    assert np.isnan(candidates.features[:-1]).all()


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("2024-03-13T10:30:00Z", {}),
        ("2024-03-13 11:30:00.000+01:00", {}),
        ("2024-03-13T16:00:00+0530", {}),
        ("13.03.2024 10:30", {}),
        ("3/13/2024 10:30:00 AM", {}),
        ("1710325800", {}),
        ("1710325800000", {}),
        ("202403131030", {}),
        ("20240313103000", {}),
        ("20240313103000.0", {}),
        ("45364.4375", {"time_format": "days"}),
        ('"45364,437499"', {"time_format": "days", "decimal_comma": True}),
        ("13 03 24 1030", {"time_format": "%d %m %y %H%M"}),
    ],
)
def test_timestamp_formats_are_parsed(cell, options, load):
    assert load(f"{HEADER},time\n1,a,1,1,{cell}\n", **options).log.times.tolist() == [1710325800]


@pytest.mark.parametrize(
    ("cells", "time_format", "seconds"),
    [
        ([20240313, 20240401], None, [1710288000, 1711929600]),
        ([20240313, 20240399], None, [20240313, 20240399]),
        ([20240313, 20240401], "epoch", [20240313, 20240401]),
        ([45364, 45365], "days", [1710288000, 1710374400]),
        ([45364, 45365], "epoch", [45364, 45365]),
        ([7, 45365], None, [7, 45365]),
    ],
)
def test_numeric_time_format_is_inferred_for_the_whole_column(cells, time_format, seconds, load):
    frame = pl.DataFrame({"session": [1, 2], "item": "a", "position": 1, "click": 1, "time": cells})
    for log in (frame, frame.write_csv()):
        assert load(log, time_format=time_format).log.times.tolist() == seconds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (f"{HEADER}\n", "has no rows"),
        (f"{HEADER},time\n1,a,1,1,01/02/2024\n", "row 2: 'time' is '01/02/2024', in which the day or the month"),
        (f"{HEADER},time\n1,a,1,1,45364.4375\n", "row 2: 'time' is '45364.4375'.*data.time_format=days"),
        (f"{HEADER},time\n1,a,1,1,soon\n", "row 2: 'time' is 'soon'.*data.time_format"),
        (f"{HEADER},x\n1,a,1,1,2\n1,b,2,0,2\n1,c,3,0,2,5\n", "row 4: there are more fields than the header's 5"),
        (f"{HEADER},x,y\n1,a,1,1,2,3\n1,b,2,0,2", "row 3: there are 5 fields.*cut off"),
        (f"{HEADER},x,y\n1,a,1,1,9.5,4\n1,b,2,0,3.5\n1,c,3,0,7,5\n", "row 3: there are 5 fields, but the header has 6"),
        (f'{HEADER},x,y\r\n1,"a\n"",",1,1,2,\r\n\r\n1,"b,",2,0,3\r\n1,c,3,0,7,5\r\n', "row 4: there are 5 fields"),
        (f"Title\r{HEADER},x,y\r1,a,1,1,2,\r1,b,2,0,3\r1,c,3,0,7,5\r", "row 4: there are 5 fields"),
        (f'{HEADER},x\n1,a,1,1,"1,234"\n', "row 2: 'x' is '1,234', which is not a plain number"),
        (f"{HEADER},x\n1,a,1,1,1\n1,b,2,0,2\n1,c,3,0,#DIV/0!\n", "row 4: 'x' is '#DIV/0!'"),
        ("item;position;click;x\na;1;1;2,5\nb;1;1;1.234\n", "row 3: 'x' is '1.234'.*data.decimal_comma"),
        (f"{HEADER},x,x\n1,a,1,1,2,3\n", "2 columns named 'x'"),
        (f'{HEADER}\n1,"a,1,1\n1,b,2,0\n', "quotes paired"),
    ],
)
def test_ambiguous_or_malformed_csv_is_rejected(text, message, load):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        load(text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "item,position,click\né,1,1\n".encode("cp1252"), "UTF-8"),
        ("a.csv", "item,position,click\na,1,1\n".encode("utf-16"), "UTF-8"),
        ("a.parquet", b"PAR1 cut off", "can't be read"),
        ("a.feather", b"ARROW1", "can't be read"),
        ("a.xlsx", b"PK", "Save the table as CSV"),
        ("a.jsonl", b'{"item": 1}\n\n{"item": ', "line 3: not a JSON object"),
        ("a.json", b'[{"item": 1}]', "line 1: not a JSON object"),
    ],
)
def test_unreadable_files_are_rejected(name, content, message, load, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(tmp_path / name)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_short_row_is_found_past_the_first_block_and_in_an_ignored_column(name, load, tmp_path, monkeypatch):
    monkeypatch.setattr(short_rows, "BLOCK_BYTES", 64)
    rows = [f'{session},"a\nb",1,1,2,' for session in range(100)]
    encode = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(encode("\n".join([f"{HEADER},x,y", *rows]).encode()))
    assert load(tmp_path / name, ignore=["y"]).log.session_count == 100
    (tmp_path / name).write_bytes(encode("\n".join([f"{HEADER},x,y", *rows[:90], "s,a,1,1,2", *rows[90:]]).encode()))
    with pytest.raises(InputError, match="row 92: there are 5 fields"):
        load(tmp_path / name, ignore=["y"])


def test_missing_files_and_mismatched_shards_are_rejected(load, shop, tmp_path):
    with pytest.raises(InputError, match="matches none"):
        load(tmp_path / "*.csv")
    with pytest.raises(InputError, match="holds no file"):
        load(tmp_path)
    shop.write_csv(tmp_path / "1.csv")
    shop.drop("price").write_csv(tmp_path / "2.csv")
    with pytest.raises(InputError, match=r"2\.csv has no column 'price'"):
        load(tmp_path)


def test_readers_do_not_import_torch():
    code = "import sys, cltr.data.sources, cltr.data.dataset_output, cltr.data.split; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
