"""Decide which log lines reach stderr. No other module configures logging."""

import logging
import time

from willbuy.schemas.settings import Settings

# Faust's services log under the module of their class, so our subclasses count as the library.
_LIBRARIES = ("aiokafka", "faust", "mode", "asyncio", "willbuy.stream.kafka.faust_adapter")
_TIME = "%(asctime)s.%(msecs)03dZ"


def set_up_logging(settings: Settings, *, is_service: bool = False) -> None:
    """Follow --log-level, and replace any earlier set-up.

    By default a service tells what it does, with times, and other commands only warn. The
    libraries are then silent: they log each retry, and what fails for good is raised.
    """
    is_default = settings.log_level == "default"
    if is_default:
        level = "INFO" if is_service else "WARNING"
        handler = _to_stderr(f"{_TIME} %(message)s" if is_service else "%(message)s")
    else:
        level = settings.log_level.upper()
        handler = _to_stderr(f"{_TIME} %(levelname)s %(name)s: %(message)s")
    # The root stays at warnings: below that, Numba alone logs thousands of lines.
    logging.basicConfig(
        handlers=[handler], level="ERROR" if level == "ERROR" else "WARNING", force=True
    )
    logging.getLogger("willbuy").setLevel(level)
    for name in _LIBRARIES:
        library = logging.getLogger(name)
        # In a short command, asyncio's rare report of a task that failed is worth seeing.
        is_silent = is_default and (is_service or name != "asyncio")
        library.handlers = [logging.NullHandler() if is_silent else handler]
        library.propagate = False
        library.setLevel("WARNING" if is_default else level)


def _to_stderr(layout: str) -> logging.Handler:
    formatter = logging.Formatter(layout, "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    handler.addFilter(_holds_no_login)
    return handler


def _holds_no_login(record: logging.LogRecord) -> bool:
    """At the debug level aiokafka logs each request whole, and a login holds the password."""
    return not (record.name.startswith("aiokafka") and "sasl_auth_bytes" in record.getMessage())
