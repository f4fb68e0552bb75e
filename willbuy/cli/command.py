"""What commands share: every setting as a flag, and the check of --out."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import typer

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings, load_settings

_TYPES = get_type_hints(Settings, include_extras=True)


def _flag(name: str) -> inspect.Parameter:
    kind, meta = get_args(_TYPES[name])
    choices = get_args(kind)
    default = getattr(Settings(), name)
    shown = f"[default: {'on' if default is True else default}]" if default else ""
    words = " ".join(filter(None, [meta.description, ", ".join(choices), shown]))
    option = typer.Option(help=words, show_default=False)
    annotation = Annotated[(str if choices else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_FLAGS = [_flag(name) for name in Settings.__struct_fields__]
_NOTE = "Options from --home on are settings: also WILLBUY_* variables, and keys of willbuy.toml."


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Fill the command's first parameter with the settings."""
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        flags = {flag.name: values.pop(flag.name) for flag in _FLAGS}
        command(load_settings(**flags), **values)

    run.__doc__ = f"{inspect.getdoc(command)}\n\n{_NOTE}"
    run.__signature__ = inspect.Signature([*own, *_FLAGS])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *_FLAGS)}
    return run


def check_out(out: Path, *endings: str) -> None:
    """The ending chooses the format, and whatever has the name is replaced."""
    if out.suffix.lower() not in endings or out.is_dir():
        kinds = ", or ".join(f"a {ending} file" for ending in endings)
        raise WillbuyError(f"--out is {out}. Name {kinds}.")
