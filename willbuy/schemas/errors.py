"""The error that users see."""


class WillbuyError(Exception):
    """Says what is wrong, where, and what to do. Commands print it without a traceback."""
