"""A baseline that was made on Linux holds in a checkout on Windows."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from osnip_bench.cli import main

FILES = {
    "prompts.csv": 'prompt,sanitized\n"Dear Alice,\nmy knee hurts","Dear X,\nmy knee hurts"\nPay Bob,Pay X\n',
    "public.txt": "Some other text\nAnd a second line\n",
    "names.txt": "Alice\nBob\n",
    "stop.txt": "my\ndear\n",
    "mine.py": """
from pathlib import Path
from osnip_bench import TextDefense

class Mine(TextDefense):
    names: Path

    def rewrite(self, text, key):
        for name in self.names.read_text().split():
            text = text.replace(name, "X")
        return text
""",
}


def check(*arguments):
    return CliRunner().invoke(main, ["check", "baseline.json", *arguments])


@pytest.mark.parametrize("defense", ["mine.py:Mine:names=names.txt", "pairs:file=prompts.csv"])
def test_crlf_in_every_text_file_changes_nothing_and_an_edit_does(defense, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_folder, "model")
    for name, text in FILES.items():
        Path(name).write_text(text, newline="")
    files = ["--data=prompts.csv", "--column=prompt", "--public-data=public.txt", "--stopwords=stop.txt"]
    result = check("--update", "--defense", defense, "--attack=knn", "--model=model", "--device=cpu", *files)
    assert result.exit_code == 0, result.output

    for path in [*map(Path, FILES), Path("baseline.json"), *Path("model").glob("*.j*")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    result = check()
    assert result.exit_code == 0, result.output

    Path("prompts.csv").write_bytes(Path("prompts.csv").read_bytes().replace(b"knee", b"back"))
    result = check()
    assert result.exit_code == 1 and "changed" in result.output
