import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cltr.errors import InputError
from cltr.propensity.curve_file import ExaminationCurve, read_curve, write_curve

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "examination.json"


def test_a_format_1_file_still_loads():
    curve = read_curve(FORMAT_1)
    assert_array_equal(curve.values, [1, 0.5, np.nan, 0.25])
    assert_array_equal(curve.low, [1, 0.45, np.nan, 0.2])
    assert_array_equal(curve.high, [1, 0.55, np.nan, 0.3])
    assert_array_equal(curve.by_context["phone"], [1, 0.4, np.nan, 0.1])


def test_a_curve_round_trips_through_its_file_or_directory(tmp_path):
    values = np.array([np.nan, 1, 1 / 3])
    write_curve(tmp_path / "examination.json", ExaminationCurve(values, by_context={"télé": values**2}))
    for path in (tmp_path, str(tmp_path / "examination.json")):
        curve = read_curve(path)
        assert_array_equal(curve.values, values)
        assert_array_equal(curve.by_context["télé"], values**2)
        assert curve.low is None and curve.high is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format 2.*Upgrade"),
        ({"format_version": "1"}, "format_version"),
        ({"format": "cltr-model"}, "not a curve file"),
        ({"examination": None}, "examination must be a list"),
        ({"examination": [None] * 4}, "examination must be a list"),
        ({"examination": [1, 0, 1, 1]}, "position 2 of examination"),
        ({"examination": [1, 1, "0.3", 1]}, "position 3 of examination"),
        ({"examination": [1, 1, 1, float("nan")]}, "position 4 of examination"),
        ({"low": [1]}, "low has 1 positions"),
        ({"by_context": [1]}, "by_context"),
        ({"by_context": {"phone": [1, -1, 1, 1]}}, "position 2 of context 'phone'"),
    ],
)
def test_a_newer_or_invalid_file_raises(tmp_path, change, message):
    path = tmp_path / "curve.json"
    path.write_text(json.dumps(json.loads(FORMAT_1.read_text()) | change))
    with pytest.raises(InputError, match=f"curve.json.*{message}"):
        read_curve(path)


@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe\xfd", b"[1, 0.5]", FORMAT_1.read_bytes()[:90]])
def test_a_missing_or_truncated_file_raises(tmp_path, content):
    if content is not None:
        (tmp_path / "curve.json").write_bytes(content)
    with pytest.raises(InputError, match=r"curve\.json.*cltr bias"):
        read_curve(tmp_path / "curve.json")
