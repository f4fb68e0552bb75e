import importlib.metadata
import re

import pytest
from typer.testing import CliRunner

from willbuy.cli.main import COMMANDS, app
from willbuy.schemas.settings import Settings


def output(*arguments):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    return result.output


def listed(command):
    flags = re.findall(r"^  --([a-z-]+)", output(command, "--help"), re.MULTILINE)
    return {flag.replace("-", "_") for flag in flags}


def test_the_version_is_the_installed_one():
    assert output("--version") == f"willbuy {importlib.metadata.version('willbuy')}\n"


@pytest.mark.parametrize(
    ("command", "used", "unused"),
    [
        ("broker", "home", "carts"),
        ("predict", "item_field", "brokers"),
        ("tail", "brokers", "home"),
    ],
)
def test_help_lists_the_settings_that_a_command_uses(command, used, unused):
    assert {used, "log_level"} <= listed(command) and unused not in listed(command)


def test_help_puts_settings_under_headings():
    assert re.search(r"^Kafka connection settings:\n  --brokers", output("worker", "--help"), re.M)


def test_every_setting_is_listed_by_some_command():
    everything = set().union(*(listed(command.__name__) for command in COMMANDS))
    assert set(Settings.__struct_fields__) <= everything


def test_a_setting_that_is_not_listed_is_accepted(willbuy):
    assert "no model yet" in willbuy("models", "list", "--brokers", "127.0.0.1:1").stdout
