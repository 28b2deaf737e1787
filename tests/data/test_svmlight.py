"""The SVMlight parser, compared with scikit-learn's and on corrupt input."""

import gzip
import io

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from cltr.data import limits, svmlight
from cltr.errors import InputError


def generate_file(rng):
    lines = []
    for row in range(rng.integers(1, 25)):
        whitespace = rng.choice([" ", "\t", "  "])
        fields = [str(rng.choice(["0", "2", "-1", "0.5", "+1"])), f"qid:{rng.integers(1, 5)}"]
        for feature in np.sort(rng.choice(30, rng.integers(row == 0, 9), replace=False)) + 1:
            value = rng.normal() * 10.0 ** rng.integers(-30, 30)
            fields.append(f"{feature}:{value:{rng.choice(['', '.3f', 'e', '+.25E', '.0f', 'g'])}}")
        lines += ["# a comment 9:9", ""][: rng.choice([0, 0, 0, 1, 2])]
        lines.append(whitespace.join(fields) + rng.choice(["", " ", " #docid = a:1 inc = 1", "# 3:4"]))
    newline = rng.choice(["\n", "\r\n"])
    return (newline.join(lines) + newline).encode()


def parse_content(content, tmp_path, name="a.txt"):
    (tmp_path / name).write_bytes(content)
    return svmlight.parse_files([tmp_path / name], training_file_count=1)


def parse_with_python(content):
    """Return each line's label and features, using Python's number parsing. Raises on an invalid line."""
    rows = []
    for line in content.splitlines():
        if fields := line.partition(b"#")[0].split():
            label, *pairs = fields
            pairs = [pair.split(b":") for pair in pairs[bool(pairs) and pairs[0].lower().startswith(b"qid:") :]]
            values = {int(feature): float(value) for feature, value in pairs}
            assert len(values) == len(pairs)
            rows.append((float(label), values))
    return rows


def test_equals_scikit_learn(tmp_path, monkeypatch):
    monkeypatch.setattr(svmlight, "BLOCK_BYTES", 300)
    for seed in range(100):
        content = generate_file(np.random.default_rng(seed))
        features, labels, queries = load_svmlight_file(io.BytesIO(content), query_id=True, zero_based=False)
        parsed = parse_content(content, tmp_path)
        np.testing.assert_array_equal(parsed.features, features.toarray().astype(np.float32))
        assert parsed.rows["label"].to_list() == labels.tolist()
        assert parsed.rows["qid"].cast(int).to_list() == queries.tolist()


@pytest.mark.parametrize("outlier_id", [0, 301, 1200])
def test_an_id_anywhere_in_a_long_line_widens_the_matrix(outlier_id, tmp_path):
    regular = [f"{feature}:0.5" for feature in range(200, 301)]
    for index in range(0, 60):
        irregular = [*regular[:index], f"{outlier_id}:7", *regular[index:]]
        parsed = parse_content(
            "".join(f"1 qid:1 {' '.join(row)}\n" for row in (regular, irregular, regular)).encode(), tmp_path
        )
        assert parsed.features[:, parsed.feature_names.index(str(outlier_id))].tolist() == [0, 7, 0]


def generate_corrupt_file(rng):
    content = bytearray(generate_file(rng))
    for offset in rng.integers(len(content), size=rng.integers(1, 3)):
        replacement = bytes([rng.integers(256) if rng.random() < 0.3 else rng.choice(list(b" \n\r:#.-+e09qn\0"))])
        content[offset : offset + rng.choice([0, 1, 1, 7, 10_000])] = replacement * rng.choice([0, 1, 1, 20])
    return bytes(content)


def check_corrupt_file(seed, tmp_path):
    """Return whether the file was rejected. If it was not, assert that it matches the reference parser."""
    content = generate_corrupt_file(np.random.default_rng(seed))
    try:
        parsed = parse_content(content, tmp_path)
    except InputError:
        return True
    rows, first = parse_with_python(content), int(parsed.feature_names[0])
    expected = np.zeros_like(parsed.features)
    with np.errstate(over="ignore"):
        for row, (_, values) in enumerate(rows):
            expected[row, np.array(list(values), int) - first] = list(values.values())
    np.testing.assert_array_equal(parsed.features, np.where(np.isinf(expected), np.nan, expected), f"seed {seed}")
    np.testing.assert_array_equal(parsed.rows["label"], np.float32([label for label, _ in rows]))
    return False


def test_a_corrupt_file_is_rejected_or_matches_the_reference_parser(tmp_path):
    assert 100 < sum(check_corrupt_file(seed, tmp_path) for seed in range(400)) < 350


def test_gzip_byte_order_mark_and_unsorted_ids(tmp_path):
    content = gzip.compress(b"\xef\xbb\xbf1.5 qid:007 3:1e2 1:NaN #docid = <b>\n0 qid:7 2:-.5")
    parsed = parse_content(content, tmp_path, "a.txt.gz")
    np.testing.assert_array_equal(parsed.features, [[np.nan, 0, 100], [0, -0.5, 0]])
    assert parsed.rows["label", "qid", "docid"].rows() == [(1.5, "007", "<b>"), (0, "7", None)]
    with pytest.raises(InputError, match="can't be read"):
        parse_content(content[:-9], tmp_path, "a.txt.gz")


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        (b"1 qid:1 2:1 2:3\n", "line 4: '2:3' repeats a feature id"),
        (b"1 qid:1 1:1 2:", "line 4: '2:' is not `id:value`"),
        (b"1 qid:1 1:1", "line 4: the file ends after 1 of 2 features"),
        (b"1 qid:1 1:1,5\n", "line 4: '1:1,5'"),
        (b"qid:1 1:1\n", "line 4: 'qid:1' is not a label"),
        (b"1 qid:1 99999999999999999999:1\n", "line 4: .* above the limit of 100,000"),
        (b"1 qid:1 1:" + b"1" * (limits.MAX_LINE_BYTES + (4 << 20)), "line longer than 16 MB"),
    ],
    ids=range(7),
)
def test_errors_name_the_line(last_line, message, tmp_path):
    with pytest.raises(InputError, match=rf"a\.txt.*{message}"):
        parse_content(b"# comment\n" + 2 * b"1 qid:1 1:1 2:1\n" + last_line, tmp_path)


def test_a_matrix_larger_than_memory_is_rejected_before_allocation(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 1e9)
    with pytest.raises(InputError, match=r"line 2: 5,002 rows of 100,000 features need 2\.0 GB"):
        parse_content(b"1 1:1\n1 100000:1\n" + b"1 1:1\n" * 5000, tmp_path)


def test_decimals_of_every_length_are_parsed_exactly(tmp_path):
    rng = np.random.default_rng(0)

    def generate_digits(max_length):
        return "".join(map(str, rng.integers(10, size=rng.integers(max_length + 1))))

    def generate_decimal():
        sign, integer_part = rng.choice(["", "-"]), generate_digits(9) or "0"
        return sign + integer_part + rng.choice(["", "." + generate_digits(10)], p=[0.2, 0.8])

    rows = [[generate_decimal() for _ in range(40)] for _ in range(100)]
    lines = [
        " ".join(f"{feature:0{rng.integers(1, 10)}}:{value}" for feature, value in enumerate(row, 1)) for row in rows
    ]
    parsed = parse_content("".join(f"1 qid:1 {line}\n" for line in lines).encode(), tmp_path)
    np.testing.assert_array_equal(parsed.features, np.float32([list(map(float, row)) for row in rows]))


@pytest.mark.parametrize("field", ["3:0.5", "50:", "50:-", "50:1.2.3", "50:1:2", ":1", "50:1x", "100001:1", "50:--1"])
def test_an_invalid_field_on_the_fast_path_is_rejected(field, tmp_path):
    valid = [f"{feature}:0.25" for feature in range(1, 41)]
    with pytest.raises(InputError, match="line 1"):
        parse_content(f"1 qid:1 {' '.join([*valid[:20], field, *valid[20:]])}\n".encode(), tmp_path)
