"""Print rows in columns."""

import typer


def print_table(header: list[str], rows: list[list[str]], if_empty: str) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
    typer.echo("\n".join(lines) if rows else if_empty)
