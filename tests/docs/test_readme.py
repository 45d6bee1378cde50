"""Runs the README's commands as written, but with a server on loopback in the place of Wikimedia Commons."""

import re
import shlex
import shutil

from emotionet_schemas.facs import ACTION_UNITS, EMOTIONS
from support import services
from support.launch import ROOT

pytest_plugins = ["support.loopback"]
README = (ROOT / "README.md").read_text(encoding="utf-8")

# What only a row of the answer holds, and not a header or the question's echo.
ANSWERS = {
    "demo": r"\b12, .* happy$",
    "run": r"^ +[1-9]\d* +(annotated|duplicate)",
    "query": r"happy.*file:.*collins\.jpg|file:.*collins\.jpg.*happy",
    "sql": r"^(happy|annotated) .*[1-9]",
    "inspect": r"annotated.*happy|happy.*annotated|happy.*12[A-E]",
}


def test_every_command_of_the_readme_gives_an_answer(emotionet, photos, sites, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "photos")
    (tmp_path / "quick.toml").write_text("host_rate = 1000")
    loopback = ["--source", services.commons(sites(), 1, only="angst"), "--allow-private-hosts"]
    answers = {}
    for line in re.findall(r"^scripts/emotionet (.*)", README, re.M):
        words = shlex.split(line, comments=True)
        on_the_web = words[0] == "run" and "--concept" in words
        answers[line] = emotionet(*words, *([*loopback, "--settings", "quick.toml"] if on_the_web else [])).output
    assert len(answers) == 8
    for line, answer in answers.items():
        assert re.search(ANSWERS[line.split()[0]], answer, re.M), line
    assert "data:image/jpeg" in (tmp_path / "happy.html").read_text(encoding="utf-8")


def test_the_manual_prints_table_1_and_the_aus():
    page = (ROOT / "docs/tables.md").read_text(encoding="utf-8")
    assert [name for name, aus in EMOTIONS.items() if f"| {name} | {', '.join(map(str, aus))} |" not in page] == []
    assert [au for au, name in ACTION_UNITS.items() if f"| {au} | {name} |" not in page] == []


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], page.name
