"""Every shard of a directory or glob is read or reported, and shards give the same arrays as one file."""

import bz2
import gzip
import io
import lzma
from compression import zstd

import polars as pl
import pytest

from cltr.data.options import ReaderOptions
from cltr.data.table import input_table
from cltr.data.table.input_table import InputTable
from cltr.errors import InputError

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
WRITERS = {"csv": pl.DataFrame.write_csv, "jsonl": pl.DataFrame.write_ndjson, "parquet": pl.DataFrame.write_parquet}


def write_shards(frame, directory, names):
    """Distribute the rows round-robin over the files `names`, with format and compression given by each suffix."""
    for index, name in enumerate(names):
        buffer = io.BytesIO()
        next(write for suffix, write in WRITERS.items() if suffix in name)(frame[index :: len(names)], buffer)
        compress = next((compress for suffix, compress in COMPRESSORS.items() if suffix in name), bytes)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(compress(buffer.getvalue()))


@pytest.fixture(params=["cached", "streamed"])
def read_mode(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(input_table, "MAX_UNSTREAMED_BYTES", 0)


@pytest.mark.parametrize(
    "names",
    [
        ["clicks.2026-01-01.csv", "clicks.2026-01-02.csv"],
        ["clicks.csv", "clicks.csv.1", "clicks.csv.2.gz", "clicks.csv.gz.3", "clicks.csv-20260101", "clicks_4.csv"],
        ["a.csv.bz2", "b.csv.xz", "c.csv.zst", "d.jsonl.1.zst", "e.parquet.gz", "f.parquet", "g/h.csv"],
    ],
)
def test_dated_rotated_compressed_and_mixed_shards(names, load, shop, arrays, tmp_path, read_mode):
    write_shards(shop, tmp_path, names)
    assert arrays(load(tmp_path)) == arrays(load(tmp_path / "**")) == arrays(load(shop))


def test_symlinks_are_followed_once(load, shop, arrays, tmp_path):
    clean, directory = shop.drop("session"), tmp_path / "log"
    write_shards(clean, tmp_path, ["log/a.csv", "other/b.csv", "c.csv"])
    for name, target in {"days": "../other", "c.csv": "../c.csv", "0-latest.csv": "a.csv", "cycle": "."}.items():
        (directory / name).symlink_to(target)
    dataset = load(directory)
    assert arrays(dataset) == arrays(load(clean))
    assert (
        f"{directory}: not read (another path leads to the same file): 0-latest.csv." in dataset.ingestion_report.notes
    )
    (tmp_path / "c.csv").unlink()
    with pytest.raises(InputError, match=r"c\.csv is a broken symlink"):
        load(directory)


@pytest.mark.parametrize("stem", ["clicks", "day"])
def test_skipped_files_are_reported(stem, load, shop, tmp_path):
    skipped = [f"{stem}.csv.bak", f"{stem}.csv.lz4", "_staged.csv"]
    write_shards(shop, tmp_path, [f"{stem}.csv.1", *skipped])
    for name in (f"{stem}.csv", "_SUCCESS"):
        (tmp_path / name).touch()
    notes = " ".join(load(tmp_path).ingestion_report.notes)
    assert all(name in notes for name in [*skipped, f"(empty): {stem}.csv."]) and "_SUCCESS" not in notes


def test_a_features_table_in_shards(load, shop, arrays, tmp_path):
    clicks, features = shop.drop("price"), shop.select("item", "price").unique()
    write_shards(clicks, tmp_path, ["clicks.csv"])
    write_shards(features, tmp_path, ["features.1.csv", "features.2.parquet"])
    assert arrays(load(tmp_path)) == arrays(load(clicks, features_frame=features))


def test_ids_and_column_names_match_across_shards(load, impressions, tmp_path, read_mode):
    (tmp_path / "a.csv").write_text("session,query,item,position,click,f0\n1,3,7,1,1,1\n1,3,007,2,0,2\n")
    (tmp_path / "b.csv").write_text("Session,query,Item,position,click,F0\n2.0,3.0,7.0,2,0,1\n")
    (tmp_path / "c.jsonl").write_text('{"session": 2, "query": 3.0, "item": 8.0, "position": 1, "click": 0, "F0": 3}')
    long_id = {"session": 3, "query": 3.0, "item": 2**60 + 1, "position": 1, "click": True, "F0": 4}
    pl.DataFrame(long_id).write_parquet(tmp_path / "d.parquet")
    pl.DataFrame(long_id | {"session": 4, "item": 8.0, "F0": 3}).write_parquet(tmp_path / "e.parquet")
    dataset = load(tmp_path, feature_columns=["f0"])
    expected = [("7", 1), ("007", 2), ("8", 3), ("7", 1), (str(2**60 + 1), 4), ("8", 3)]
    assert impressions(dataset).select("item", "f0").rows() == expected
    assert dataset.candidates.query_ids.to_list() == ["3"]


def test_small_files_share_a_batch_and_keep_their_row_numbers(load, shop, tmp_path, read_mode):
    write_shards(shop, tmp_path, [f"day={day:02}/part.{list(WRITERS)[day % 3]}" for day in range(30)])
    assert [
        len(batch)
        for batch in InputTable.from_path(tmp_path, ReaderOptions()).iterate_batches(["item", "price", "day"])
    ] == [240]
    shop[:3].with_columns(position=pl.Series([1, -1, 3])).write_csv(tmp_path / "day=15/part.csv")
    with pytest.raises(InputError, match=r"day=15/part\.csv, row 3: 'position' is '-1'"):
        load(tmp_path)
