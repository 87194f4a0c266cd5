"""The manual keeps up with the product."""

import re
import shlex

import pytest

from servoloop.cli.options import COMMANDS, parse
from servoloop.emulator import preset
from servoloop.finetune.settings import FinetuneSettings
from servoloop.learn.algorithms import ALGORITHMS
from tests.support.commands import ROOT

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


@pytest.mark.parametrize(
    ("pages", "models"),
    [
        (["settings", "algorithms"], [FinetuneSettings, *(each.settings for each in ALGORITHMS.values())]),
        (["emulator"], [preset.Preset, preset.Cogging, preset.LinkFaults, preset.ServoBuild, preset.ServoFaults]),
    ],
)
def test_every_key_is_named(pages, models):
    text = "".join((ROOT / "docs/reference" / f"{page}.md").read_text() for page in pages)
    assert {key for model in models for key in model.model_fields} - set(re.findall(r"`(\w+)[`.]", text)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], file


def commands_on(page):
    """Each is the arguments of a `servoloop ...` in a block of shell, or between backticks in the text."""
    text = page.read_text().replace("\\\n", "")
    lines = re.findall(r"`servoloop ([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.S))
    for block in re.findall(r"```(?:sh|console)\n(.*?)```", text, re.S):
        lines += re.findall(r"^(?:\$ )?servoloop (.*)", block, re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_command_line_takes_every_command(page):
    for arguments in commands_on(page):
        only_names_a_command = len(arguments) == 1 and arguments[0] in COMMANDS
        if not only_names_a_command and "--help" not in arguments:
            parse(arguments)


@pytest.mark.parametrize("page", sorted((ROOT / "docs/guides").glob("*.md")), ids=lambda page: page.name)
def test_every_guide_has_a_command(page):
    assert commands_on(page)


def test_the_readme_lists_every_page():
    linked = {ROOT / file for file in re.findall(r"]\(([^)#]+)", (ROOT / "README.md").read_text())}
    assert set(PAGES) - linked == {ROOT / "README.md"}
