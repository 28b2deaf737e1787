"""Judged sets: their layouts, their queries, and the cache."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cltr.data import cache, svmlight
from cltr.data.dataset import Split
from cltr.data.sources import DemoSource, LetorSource, SvmlightSource, TableSource, UbiSource, YahooSource
from cltr.errors import InputError


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return str(directory)


def format_query(number, features="1:1"):
    return f"1 qid:{number} {features}\n0 qid:{number} {features}\n"


def get_queries_by_split(dataset):
    return [dataset.candidates.query_ids.filter(dataset.splits == split).to_list() for split in Split]


@pytest.mark.parametrize(
    ("fold", "expected"), [(1, [["1", "2", "3"], ["4"], ["5"]]), (3, [["3", "4", "5"], ["1"], ["2"]])]
)
def test_letor_subsets_rotate(fold, expected, tmp_path):
    path = write_files(tmp_path, {f"S{n}.txt": format_query(n) for n in range(1, 6)})
    assert get_queries_by_split(SvmlightSource(path=path, fold=fold).read_dataset()) == expected


def test_folds_and_joined_directories(tmp_path):
    names = {"train": 1, "vali": 2, "test": 3}
    first, second = (
        write_files(tmp_path / str(base), {f"Fold2/{name}.txt": format_query(base + n) for name, n in names.items()})
        for base in (10, 20)
    )
    assert get_queries_by_split(SvmlightSource(path=first, fold=2, join=second).read_dataset()) == [
        ["11", "21"],
        ["12"],
        ["13"],
    ]
    with pytest.raises(InputError, match="has no fold 7"):
        SvmlightSource(path=first, fold=7).read_dataset()


@pytest.mark.parametrize("number", [1, 2])
def test_yahoo_with_a_narrower_test_file(number, tmp_path):
    files = {"train": "6:0.5 700:0.25", "valid": "699:1", "test": "6:0.75"}
    texts = {
        f"set{s}.{name}.txt": format_query(10 * s + n, row)
        for s in (1, 2)
        for n, (name, row) in enumerate(files.items())
    }
    dataset = YahooSource(path=write_files(tmp_path, texts), yahoo_set=number).read_dataset()
    assert get_queries_by_split(dataset) == [[f"{number}{n}"] for n in range(3)]
    assert dataset.candidates.features.shape == (6, 700) and dataset.relevant_grade == 3
    assert dataset.candidates.features[::2, [5, 698, 699]].tolist() == [[0.5, 0, 0.25], [0, 1, 0], [0.75, 0, 0]]


def test_group_sizes_replace_missing_qids(tmp_path):
    path = write_files(tmp_path, {"rank.train": "1 1:1\n0 1:2\n2 1:3\n", "rank.train.query": "2\n1\n"})
    assert SvmlightSource(path=path).read_dataset().candidates.offsets.tolist() == [0, 2, 3]
    write_files(tmp_path, {"rank.train.query": "2\n2\n"})
    with pytest.raises(InputError, match="add up to 4, but there are 3 rows"):
        SvmlightSource(path=path).read_dataset()


def test_a_position_file_makes_the_labels_logged_clicks(tmp_path, impressions):
    files = {"rank.train": "1 1:5\n0 1:6\n1 1:6\n0 1:5\n0 1:7\n1 1:7\n", "rank.train.query": "2\n2\n2\n"}
    path = write_files(tmp_path, files | {"rank.train.position": "0\n1\n1\n0\n0\n2\n", "rank.test": format_query(1)})
    dataset = SvmlightSource(path=path, feature_columns=["1"]).read_dataset()
    expected = [(0, 1, 1, 5), (0, 2, 0, 6), (1, 1, 0, 5), (1, 2, 1, 6), (2, 1, 0, 7), (2, 3, 1, 7)]
    assert impressions(dataset).select("session", "position", "click", "1").rows() == expected
    assert dataset.candidates.query_count == 2 and dataset.candidates.labels is None
    assert "rank.test has no .position file and was not read." in dataset.ingestion_report.notes
    for positions, message in {"1\n2\n": "2 positions for 6 rows", "1\ntop\n": "row 2: 'top' is not a"}.items():
        write_files(tmp_path, {"rank.train.position": positions})
        with pytest.raises(InputError, match=message):
            SvmlightSource(path=path).read_dataset()


def test_query_rows_need_not_be_contiguous(tmp_path):
    write_files(tmp_path, {"a.txt": "0 qid:b 2:1 #docid = x\n1 qid:a 2:2 #docid = y\n2 qid:b 2:3 9:9 #docid = z\n"})
    source = SvmlightSource(path=str(tmp_path / "a.txt"))
    candidates = source.read_candidates(feature_names=["2", "12"], category_names=[]).candidates
    assert candidates.query_ids.to_list() == ["b", "a"] and candidates.item_ids.to_list() == ["x", "z", "y"]
    assert candidates.features[candidates.input_order].tolist() == [[1, 0], [2, 0], [3, 0]]


def test_a_file_sorted_by_label_is_shuffled(tmp_path):
    write_files(tmp_path, {"train.txt": "".join(f"{1 - n % 2} qid:{n // 2} 1:{1 - n % 2}\n" for n in range(400))})
    candidates = SvmlightSource(path=str(tmp_path)).read_dataset().candidates
    assert 0.35 < candidates.labels[::2].mean() < 0.65
    assert candidates.sizes.tolist() == [2] * 200
    assert (candidates.features[:, 0] == candidates.labels).all()


def test_the_demo_is_deterministic():
    first, second = (DemoSource(demo_queries=100).read_dataset() for _ in range(2))
    np.testing.assert_array_equal(first.candidates.features, second.candidates.features)
    assert np.bincount(first.splits).tolist() == [70, 15, 15]
    assert (first.candidates.labels >= first.relevant_grade).mean() == pytest.approx(0.18, abs=0.01)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (DemoSource, {"demo_queries": 2}, "data.demo_queries=2 is out of range"),
        (DemoSource, {"demo_max_items": 9}, "at least data.demo_min_items"),
        (DemoSource, {"path": "a.txt"}, "data=demo takes no data.path"),
        (SvmlightSource, {"fold": 0}, "data.fold=0 is out of range"),
        (TableSource, {"candidates": "catalog"}, "Did you mean catalogue"),
    ],
)
def test_a_source_checks_its_arguments_on_construction(source, arguments, message):
    with pytest.raises(InputError, match=message):
        source(**arguments)


def test_errors_name_the_data_option(tmp_path):
    sources = {"svmlight": SvmlightSource, "letor": LetorSource, "yahoo": YahooSource, "ubi": UbiSource}
    for name, source in (sources | {"table": TableSource}).items():
        with pytest.raises(InputError, match=f"data={name} needs a file"):
            source().read_dataset()
    with pytest.raises(InputError, match="not data=letor"):
        LetorSource(path=write_files(tmp_path, {"train.txt": format_query(1)})).read_dataset(target_column="score")


@pytest.fixture
def read_cached(tmp_path, monkeypatch):
    """A function that reads `data/train.txt` through the cache, and returns its first value and the parse count."""
    parse_calls, parse_files = [], svmlight.parse_files
    monkeypatch.setattr(cache, "MIN_BYTES", 0)
    monkeypatch.setattr(svmlight, "parse_files", lambda *a, **k: parse_calls.append(1) or parse_files(*a, **k))
    source = SvmlightSource(path=write_files(tmp_path / "data", {"train.txt": format_query(1, "1:5")}))

    def read_cached():
        return source.read_dataset().candidates.features[0, 0], len(parse_calls)

    return read_cached


def test_the_cache_misses_after_a_change_with_equal_size_and_mtime(read_cached, tmp_path):
    assert [read_cached(), read_cached()] == [(5, 1), (5, 1)]
    path = tmp_path / "data" / "train.txt"
    before = path.stat()
    path.write_text(format_query(1, "1:6"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [read_cached(), read_cached()] == [(6, 2), (6, 2)]
    assert len(list((tmp_path / "cache").rglob("features.npy"))) == 1
    assert list(path.parent.iterdir()) == [path]


def test_a_corrupt_cache_entry_is_replaced(read_cached, tmp_path):
    read_cached()
    stored = next((tmp_path / "cache").rglob("features.npy"))
    stored.write_bytes(stored.read_bytes()[:-3])
    assert [read_cached(), read_cached()] == [(5, 2), (5, 2)]


def test_an_unwritable_cache_falls_back_to_parsing(read_cached, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    assert [read_cached(), read_cached()] == [(5, 1), (5, 2)]


def test_concurrent_reads_share_the_cache(read_cached):
    with ThreadPoolExecutor(4) as pool:
        assert {value for value, _ in pool.map(lambda _: read_cached(), range(12))} == {5}
    assert read_cached() == read_cached()
