"""Every code block of the README and the manual runs: one namespace and one empty folder for each page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_blocks_run(page, empty_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        # "sh" is for the commands that make an environment, which .ci/run runs; "text" is output.
        assert language in ("python", "console", "text") or (language, page.name) == ("sh", "README.md")
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        for line in re.findall(r"^\$ (.*)", code, re.MULTILINE) if language == "console" else ():
            done = subprocess.run(line, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stderr}"
