"""The manual shows what the product does."""

import re
import shlex

import pytest
import typer

from emotionet_jobs.cli.app import app
from emotionet_schemas.facs import ACTION_UNITS, EMOTIONS
from support import manual
from support.launch import ROOT


@pytest.mark.parametrize("page", list(filter(manual.has_outputs, manual.PAGES)), ids=lambda page: page.name)
def test_the_examples_print_what_the_page_shows(page, request, tmp_path):
    if on_spark := page == manual.WALKTHROUGH:
        request.getfixturevalue("spark")
    outputs = manual.follow(page, tmp_path, on_spark)
    assert outputs
    for output in outputs:
        if not output.is_as_shown():
            assert output.printed == output.shown, f"if rightly so, run scripts/generate/make_manual.py {page}"
    assert all((tmp_path / "study" / name).is_file() for name in manual.pictures(page))


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [("happy 12D 0.93 180", True), ("happy 12C 0.91 179", False), ("happy 12D 0.71 179", False), ("happy 12D", False)],
)
def test_only_a_number_may_differ_from_the_page_and_only_a_little(printed, agrees):
    assert manual.Output("", "happy  12D  0.91  179", 0, printed).is_as_shown() == agrees


def test_the_readme_s_demo_gives_an_answer(emotionet):
    assert re.search(r"\b12, .* happy$", emotionet("demo").output, re.M)


def test_every_other_command_in_the_manual_has_options_that_exist():
    commands = typer.main.get_command(app).commands
    scripts = [block.code for page in manual.PAGES for block in manual.blocks(page) if block.language == "sh"]
    lines = "\n".join(line for script in scripts for line in manual.commands(script))
    found = re.findall(r"(?:(?<![#\w])emotionet |jobs/(?=\w+\.py))(\w+)(?:\.py)?(.*)", lines, re.M)
    assert len(found) > 30
    for name, words in found:
        command = commands[name]
        command.make_parser(typer.Context(command)).parse_args(shlex.split(words, comments=True))


def test_the_manual_prints_table_1_and_the_aus():
    page = (ROOT / "docs/tables.md").read_text(encoding="utf-8")
    assert [name for name, aus in EMOTIONS.items() if f"| {name} | {', '.join(map(str, aus))} |" not in page] == []
    assert [au for au, name in ACTION_UNITS.items() if f"| {au} | {name} |" not in page] == []


def test_every_link_in_the_manual_leads_somewhere():
    for page in (*manual.PAGES, ROOT / "CHANGELOG.md"):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], page.name
