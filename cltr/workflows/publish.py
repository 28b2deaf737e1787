"""Writing and printing a command's report."""

from pathlib import Path
from typing import Any

from cltr.config.schema import SimulateConfig
from cltr.propensity.curve_file import FILE_NAME, ExaminationCurve, write_curve
from cltr.report.console import print_line, print_report
from cltr.report.schema import Report
from cltr.report.serialization import to_json_value
from cltr.report.write import write_report
from cltr.workflows.output_directory import replace_results


def publish_report(
    report: Report,
    directory: Path | None,
    config: SimulateConfig,
    *,
    quiet: bool,
    curve: ExaminationCurve | None = None,
) -> dict[str, Any]:
    """Write and print `report`, and return the content of report.json, which the Python API gives users.

    Args:
        report: The command's report.
        directory: The output directory, or None to write nothing.
        config: Stored with the report.
        quiet: Whether to print nothing.
        curve: An examination curve to write as a curve file.
    """
    if directory is not None:
        with replace_results(directory, config) as staging_directory:
            write_report(report, staging_directory)
            if curve is not None:
                write_curve(staging_directory / FILE_NAME, curve)
    if not quiet:
        print_report(report)
        if directory is not None:
            print_line(f"Wrote {directory}. Open {directory / 'report.html'} for the plots.", "dim")
    return to_json_value(report)
