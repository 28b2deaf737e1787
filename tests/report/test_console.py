import re

import pytest

from cltr.data.dataset import IngestionReport
from cltr.report.console import print_ingestion_report, print_report
from tests.report.examples import BIAS_REPORT, INCOMPLETE_REPORTS, SPECIAL_NAMES, TRAINING_REPORT


def test_ingestion_report_prints_names_literally(capsys):
    columns = dict.fromkeys([*SPECIAL_NAMES, "clear\x1b[2J"], "feature") | {
        f"t{index}": "unused" for index in range(700)
    }
    print_ingestion_report(IngestionReport("[red]log.csv", 12_345, columns, ["[/] 2 rows were blank"]))
    printed = capsys.readouterr().out
    for phrase in [
        *SPECIAL_NAMES,
        "12,345 rows from [red]log.csv",
        "[/] 2 rows",
        r"clear\x1b[2J",
        "t11 and 688 more: unused",
    ]:
        assert phrase in printed


def test_report_fits_eighty_columns_without_truncating_numbers(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_report(TRAINING_REPORT)
    printed = capsys.readouterr().out
    rows = [" ".join(line.split()) for line in printed.splitlines()]
    assert "default 0.6250 0.5750 to 0.6750 1,234 17.2 2.1%" in rows
    assert "estimate 1.00 0.50 0.33 - 0.20 0.17 0.14 0.12 0.11 0.10" in rows
    assert "+0.1250 position-weighted clicks per session (95% interval +0.0750 to +0.1750), or +25.0%" in printed
    assert rows[-2].startswith("Verdict: better")


def test_bias_report_prints_every_method_and_test(capsys):
    print_report(BIAS_REPORT)
    printed = capsys.readouterr().out
    for phrase in ("pivot", "(randomized): no shuffled", "-0.23456", "Trust bias was detected", "(p = 0.42)"):
        assert phrase in printed


@pytest.mark.parametrize("name", INCOMPLETE_REPORTS)
def test_missing_values_are_not_printed_as_none_or_nan(name, capsys):
    print_report(INCOMPLETE_REPORTS[name])
    assert not re.search(r"\b(None|nan)\b", capsys.readouterr().out)
