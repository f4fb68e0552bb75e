"""What commands share: every setting as a flag, help in groups, and the check of --out."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeAlias, get_args, get_type_hints

import typer
from typer.core import TyperCommand

from willbuy.cli.logging_setup import set_up_logging
from willbuy.cli.setting_groups import HEADINGS
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings, load_settings

_Function: TypeAlias = Callable[..., None]

_TYPES = get_type_hints(Settings, include_extras=True)
_HEADING_OF = {name: heading for heading, names in HEADINGS.items() for name in names}
_OTHER = "Other settings"
_NOTE = "Settings are also WILLBUY_* variables, and keys of willbuy.toml."


def with_settings(*used: str | Iterable[str]) -> Callable[[_Function], _Function]:
    """Fill a command's first parameter with the settings. It accepts all, and lists the `used`."""
    listed = {"log_level"}.union(*([each] if isinstance(each, str) else each for each in used))
    assert listed <= _TYPES.keys(), f"No such settings: {listed - _TYPES.keys()}"
    flags = [_flag(name, name in listed or name not in _HEADING_OF) for name in _TYPES]

    def decorate(command: _Function) -> _Function:
        own = list(inspect.signature(command).parameters.values())[1:]

        @functools.wraps(command)
        def run(**values: Any) -> None:
            settings = load_settings(**{flag.name: values.pop(flag.name) for flag in flags})
            set_up_logging(settings)
            command(settings, **values)

        run.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
        return run

    return decorate


@functools.cache
def _flag(name: str, is_listed: bool) -> inspect.Parameter:
    kind, meta = get_args(_TYPES[name])
    choices = get_args(kind)
    default = getattr(Settings(), name)
    shown = f"[default: {'on' if default is True else default}]" if default else ""
    words = " ".join(filter(None, [meta.description, ", ".join(filter(None, choices)), shown]))
    option = typer.Option(help=words, show_default=False, hidden=not is_listed)
    annotation = Annotated[(str if choices else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


class Command(TyperCommand):
    """Lists settings under their headings. Typer does so only with Rich, which is slow to load."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                heading = f"{parameter.param_type_name.title()}s"
                if parameter.name in _TYPES:
                    heading = _HEADING_OF.get(parameter.name, _OTHER)
                sections[heading].append(row)
        for heading in filter(sections.get, ("Arguments", "Options", *HEADINGS, _OTHER)):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])
        formatter.write_paragraph()
        formatter.write_text(_NOTE)


def check_out(out: Path, *endings: str) -> None:
    """The ending chooses the format, and whatever has the name is replaced."""
    if out.suffix.lower() not in endings or out.is_dir():
        kinds = ", or ".join(f"a {ending} file" for ending in endings)
        raise WillbuyError(f"--out is {out}. Name {kinds}.")
