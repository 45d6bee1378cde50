import re
import shlex

from support import exports, one_process
from support.launch import ROOT


def test_every_example_of_the_manual_runs(many, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lake").symlink_to(many)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/publishing.md").read_text(encoding="utf-8"), re.M | re.S)
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            assert "(192, 192)" in capsys.readouterr().out
        for words in map(shlex.split, code.splitlines()) if language == "sh" else ():
            assert one_process.emotionet(*words[1:]) is None
            assert len(exports.rows(tmp_path / words[words.index("--out") + 1])), words
        if language == "text":
            assert all((tmp_path / line.split()[0]).is_file() for line in code.splitlines())
    assert len(blocks) > 5
