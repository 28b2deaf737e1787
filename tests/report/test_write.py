import json
import logging
import os
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import pytest

from cltr.report.page import render_page
from cltr.report.plots import COLORS, PlotSeries, plot_curves, use_plot_style
from cltr.report.serialization import to_json_value
from cltr.report.write import write_report
from cltr.signatures import is_html_report, is_json_report
from tests.report.examples import (
    BIAS_REPORT,
    EVALUATION_REPORT,
    INCOMPLETE_REPORTS,
    RESULT,
    SPECIAL_NAMES,
    TRAINING_REPORT,
    make_estimate,
)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_json_is_strict_and_both_files_match_their_signatures(tmp_path):
    write_report(BIAS_REPORT, tmp_path)
    report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert report["examination"][:5] == [1, 0.5, 1 / 3, None, 0.2] and report["curves"]["pivot"]["high"][0] is None
    assert (report["data"]["sessions"], report["data"]["features"]) == (20_000, SPECIAL_NAMES)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["report.html", "report.json"]
    assert is_html_report(tmp_path / "report.html") and is_json_report(tmp_path / "report.json")


def test_json_has_the_keys_of_a_stored_report():
    stored = json.loads((Path(__file__).parents[1] / "fixtures/format-2/outputs/train/report.json").read_text())
    report = to_json_value(TRAINING_REPORT)
    assert report.keys() >= stored.keys() - {"failure"}
    for key in ("reading", "data", "uplift", "examination_interval", "training", "test"):
        assert report[key].keys() == stored[key].keys()
    assert report["truth"].keys() == {"value", "logging"}
    assert list(report["evaluation"]["weight_quantiles"]) == ["0.5", "0.9", "0.99", "1.0"]


def test_json_omits_optional_fields_and_keeps_nullable_ones():
    report = to_json_value(INCOMPLETE_REPORTS["train_without_optional_fields"])
    assert not {"test", "truth", "logging", "evaluation", "examination_interval"} & report.keys()
    assert report["drift"] is None and report["uplift"] == {"value": None, "low": None, "high": None}
    assert not {"examination", "drift"} & to_json_value(INCOMPLETE_REPORTS["evaluate_withheld"]).keys()


def test_verdict_precedes_the_tables():
    text = ParsedPage(render_page(TRAINING_REPORT)).text
    expected = ["Verdict: better", "+25.0%", "+15.0% to +35.0%", "0.5750 to 0.6750", "(ips, aips): needs", "0.7312"]
    indices = [text.index(phrase) for phrase in expected]
    assert indices == sorted(indices)


def test_bias_page_starts_with_three_positions():
    text = ParsedPage(render_page(BIAS_REPORT)).text
    tiles = re.findall(r"Position (\d+)\s+([\d.]+%)\s+95% interval ([\d.]+%)", text)
    assert tiles == [("2", "50.0%", "45.1%"), ("6", "16.7%", "12.7%"), ("10", "10.0%", "7.1%")]


@pytest.mark.filterwarnings("error")
def test_user_text_is_escaped_and_no_resource_is_external():
    estimator_names = [r"$\undefined$", "推定 हिन्दी", "</svg><script>"]
    estimates = RESULT.estimates | dict.fromkeys(estimator_names, make_estimate(0.6, 0.1))
    html = render_page(replace(TRAINING_REPORT, result=replace(RESULT, estimates=estimates)))
    page, plot = ParsedPage(html), ParsedPage(re.search("<svg.*?</svg>", html, re.DOTALL)[0])
    assert all(name in page.text for name in SPECIAL_NAMES) and all(name in plot.text for name in estimator_names)
    assert not {"script", "img", "link", "image"} & {tag for tag, _ in page.tags}
    references = [value for _, items in page.tags for key, value in items.items() if key.endswith(("src", "href"))]
    assert all(reference.startswith("#") for reference in references)


def test_curve_is_drawn_to_scale_with_its_gap():
    with use_plot_style():
        tags = ParsedPage(plot_curves([PlotSeries("estimate", [1.0, 0.5, float("nan"), 0.25])], "Position")).tags
    paths = [attributes for tag, attributes in tags if tag == "path"]
    zero = max(float(path["d"].split()[2]) for path in paths if "clip-path" in path)
    heights = [zero - float(attributes["y"]) for tag, attributes in tags if tag == "use"]
    assert [height / heights[0] for height in heights] == pytest.approx([1, 0.5, 0.25], abs=0.002)
    assert [path["d"].count("M") for path in paths if COLORS[0] in path["style"] and "id" not in path] == [2]


def test_each_dcg_has_its_own_plot_with_its_own_truth():
    section = re.search("How did training go.*?</section>", render_page(TRAINING_REPORT), re.DOTALL)[0]
    figures = re.findall("<figure>.*?</figure>", section, re.DOTALL)
    assert [("IPS" in figure, "ED-DR" in figure) for figure in figures if "truth" in figure] == [(True, False)]
    assert len(figures) == 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", INCOMPLETE_REPORTS)
def test_missing_values_are_not_shown_as_none_or_nan(name, tmp_path):
    write_report(INCOMPLETE_REPORTS[name], tmp_path)
    assert not re.search(r"\b(None|nan)\b", ParsedPage((tmp_path / "report.html").read_text()).text)


def test_withheld_verdict_has_no_empty_sections_and_states_its_reason_once():
    html = render_page(INCOMPLETE_REPORTS["evaluate_withheld"])
    assert html.count("<section") == 3 and html.count("Too few sessions.") == 1


def test_page_is_deterministic_and_independent_of_the_callers_matplotlib_settings():
    expected, level = render_page(EVALUATION_REPORT), logging.getLogger("matplotlib").level
    with matplotlib.rc_context({"text.usetex": True, "axes.grid": True}):
        settings = matplotlib.rcParams.copy()
        assert render_page(EVALUATION_REPORT) == expected
        assert matplotlib.rcParams.copy() == settings
    assert logging.getLogger("matplotlib").level == level


def test_page_renders_silently_without_a_writable_home(tmp_path):
    (tmp_path / "file").touch()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "MPL"))}
    environment["HOME"] = str(tmp_path / "file" / "home")
    code = """
import sys
from cltr.report.write import render_page
from tests.report.examples import EVALUATION_REPORT
assert "matplotlib" not in sys.modules
assert "<svg" in render_page(EVALUATION_REPORT) and "matplotlib.pyplot" not in sys.modules
"""
    root = Path(__file__).parents[2]
    process = subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
