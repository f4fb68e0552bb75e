"""Keep text as text in a CSV file that a spreadsheet opens."""

import re

# A spreadsheet runs the first kind of cell. It rewrites the others, except a short whole number.
_FORMULA = re.compile(r"[\s=+\-@'＝＋－＠]")
_VALUE = re.compile(
    r"(?![1-9][0-9]{0,10}$|0$)"
    r"([\d\s.,:/%$€£()+-]+(e[+-]?\d+|[ap]m)?|true|false|#.*"
    r"|[\d\s./-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[\d\s.,/-]*\d"
    r"|\d+[\s./-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})",
    re.IGNORECASE,
)
_INNER_FORMULA = re.compile(r"([;\t\r\n][\s\"]*)(?=[=+\-@])")  # where semicolons divide cells


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run or rewrite.

    >>> [as_text(cell) for cell in ("42", "007", "=1+1", "sku-1")]
    ['42', "'007", "'=1+1", 'sku-1']
    """
    guard = "'" if _FORMULA.match(cell) or _VALUE.fullmatch(cell) else ""
    return guard + _INNER_FORMULA.sub(r"\1'", cell)
