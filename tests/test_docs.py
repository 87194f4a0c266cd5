"""The manual keeps up with the product."""

import re

import pytest

from servoloop.emulator import preset
from servoloop.finetune.settings import FinetuneSettings
from servoloop.learn.algorithms import ALGORITHMS
from tests.support.commands import ROOT

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]


@pytest.mark.parametrize(
    ("pages", "models"),
    [
        (["settings", "algorithms"], [FinetuneSettings, *(each.settings for each in ALGORITHMS.values())]),
        (["emulator"], [preset.Preset, preset.Cogging, preset.LinkFaults, preset.ServoBuild, preset.ServoFaults]),
    ],
)
def test_every_key_is_named(pages, models):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    assert {key for model in models for key in model.model_fields} - set(re.findall(r"`(\w+)[`.]", text)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
