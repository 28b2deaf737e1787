"""Markdown tables on standard output."""

from collections.abc import Iterable


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    """Print each row as soon as `rows` yields it."""
    print(f"### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
