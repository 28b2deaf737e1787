"""Console output."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cltr.data.dataset import IngestionReport
from cltr.report import sentences, tables
from cltr.report.formatting import format_percent
from cltr.report.schema import BiasReport, EvaluationReport, Report, TrainingReport

_MAX_COLUMN_NAMES = 12
_MAX_POSITIONS = 10
_MAX_FEATURES = 5
_VERDICT_STYLES = {"better": "bold green", "worse": "bold red", "cannot tell": "bold yellow"}


def print_ingestion_report(ingestion: IngestionReport) -> None:
    """Print the input's size, each column's role, and the reader's notes."""
    console = Console()
    print_line(sentences.describe_source(ingestion), "bold")
    for role, names in tables.group_columns_by_role(ingestion).items():
        remainder = f" and {len(names) - _MAX_COLUMN_NAMES:,} more" if len(names) > _MAX_COLUMN_NAMES else ""
        prefix = _escape_text(console, f"  {', '.join(names[:_MAX_COLUMN_NAMES])}{remainder}: ")
        console.print(prefix + _escape_text(console, role, "cyan"), soft_wrap=True)
    for note in ingestion.notes:
        print_line(f"  {note}")


def print_report(report: Report) -> None:
    """Print `report` with the verdict last, so that it is still on screen when the command exits."""
    split = f" {sentences.describe_split(report.split)}" if isinstance(report, TrainingReport) else ""
    print_line(sentences.describe_data(report.data) + split)
    for table in (
        tables.build_examination_table(report, _MAX_POSITIONS),
        tables.build_click_models_table(report),
        tables.build_ranking_metrics_table(report),
        tables.build_estimates_table(report),
    ):
        if table:
            _print_table(table)
    print_line("")
    if isinstance(report, TrainingReport) and report.importance:
        top_features = sorted(report.importance.items(), key=lambda item: -item[1])[:_MAX_FEATURES]
        print_line("Main features: " + ", ".join(f"{name} {format_percent(share)}" for name, share in top_features))
    if isinstance(report, BiasReport):
        print_line(sentences.describe_trust_bias(report.trust))
    if report.position_bias and report.position_bias.drift:
        print_line(sentences.describe_drift(report.position_bias.drift))
    if isinstance(report, EvaluationReport):
        result = report.result
        print_line(sentences.describe_uplift(result))
        print_line(f"Verdict: {result.verdict}. {sentences.describe_verdict(result)}", _VERDICT_STYLES[result.verdict])
    for advice in sentences.get_advice(report):
        print_line(f"  - {advice}")


def print_line(line: str, style: str = "") -> None:
    """Print `line` literally in a rich `style`. No line break is inserted, so a path can be copied."""
    console = Console()
    console.print(_escape_text(console, line, style), soft_wrap=True)


def _print_table(table: tables.ReportTable) -> None:
    console = Console()
    print_line("")
    print_line(table.title, "bold")
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.header):
        rich_table.add_column(heading, justify="right" if index else "left", overflow="fold", no_wrap=index > 0)
    for row in table.rows:
        rich_table.add_row(*(_escape_text(console, cell) for cell in row))
    if table.rows:
        console.print(rich_table)
    for note in table.notes:
        print_line(note, "dim")


def _escape_text(console: Console, content: str, style: str = "") -> Text:
    """Escape control characters and unencodable characters. `Text` also disables rich's markup."""
    printable = "".join(character if character.isprintable() else repr(character)[1:-1] for character in content)
    return Text(printable.encode(console.encoding, "backslashreplace").decode(console.encoding), style)
