"""Turn a function into a command that takes every setting as a flag."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from willbuy.schemas.settings import Settings, load_settings


def _flag(name: str) -> inspect.Parameter:
    kind, meta = get_args(Settings.__annotations__[name])
    choices = get_args(kind)
    default = getattr(Settings(), name)
    shown = f"[default: {'on' if default is True else default}]" if default else ""
    option = typer.Option(
        help=" ".join(filter(None, [meta.description, ", ".join(choices), shown])),
        show_default=False,
        rich_help_panel="Settings (also WILLBUY_* and willbuy.toml)",
    )
    annotation = Annotated[(str if choices else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_FLAGS = [_flag(name) for name in Settings.__struct_fields__]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Fill the command's first parameter with the settings."""
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        flags = {flag.name: values.pop(flag.name) for flag in _FLAGS}
        command(load_settings(**flags), **values)

    run.__signature__ = inspect.Signature([*own, *_FLAGS])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *_FLAGS)}
    return run
