"""Writing report.html and report.json."""

import json
from pathlib import Path

from cltr.files import write_text
from cltr.report.page import render_page
from cltr.report.schema import Report
from cltr.report.serialization import to_json_value


def write_report(report: Report, directory: Path) -> None:
    """Write report.html, then report.json, so that the existence of the latter implies both."""
    # A path in the report can contain surrogates, which UTF-8 cannot encode.
    write_text(directory / "report.html", render_page(report).encode("utf-8", "replace").decode("utf-8"))
    write_text(directory / "report.json", json.dumps(to_json_value(report), indent=1, allow_nan=False) + "\n")
