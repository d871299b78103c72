import re
import shlex
from pathlib import Path

import pytest

from monai_psl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("bundles/*/docs/README.md"))]
# These two need ONNX files and the Deploy SDK, so their own tests run them.
RUN_ELSEWHERE = {"export.md", "deploy.md"}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run_in_order(page, sharp_dicom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scan").symlink_to(sharp_dicom)
    exec("\n".join(examples(page)), names := {})
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", ["README.md", "docs/denoising.md"])
def test_a_pages_commands_run_in_order(page, sharp_dicom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "SCANS").symlink_to(sharp_dicom)
    commands = re.findall(r"^monai-psl (.*)", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE)
    quick = [shlex.split(line.replace("--minutes 5", "--iterations 2"), comments=True) for line in commands]
    assert [main(command) for command in quick] == [0] * len(commands)
    assert any((tmp_path / "OUT").iterdir())
