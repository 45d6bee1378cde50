import shlex

from support import exports, manual, one_process
from support.launch import ROOT


def test_every_example_of_the_manual_runs(many, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lake").symlink_to(many)
    blocks = manual.blocks(ROOT / "docs/publishing.md")
    names = {}
    for language, _, code, _ in blocks:
        if language == "python":
            exec(code, names)
            assert capsys.readouterr().out.count("(192, 192)") == 2
        for words in map(shlex.split, code.splitlines()) if language == "sh" else ():
            assert one_process.emotionet(*words[1:]) is None
            assert len(exports.rows(tmp_path / words[words.index("--out") + 1])), words
    assert len(blocks) > 5
