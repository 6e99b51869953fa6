"""The manual is true: its examples run, its links lead somewhere, and it has every public name."""

import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("packages/*/README.md"), *ROOT.glob("docs/*.md")])]
TEXT = {page: page.read_text(encoding="utf-8") for page in PAGES}
OPTIONAL = {"torch": "import torch", "jax": "import jax", "numba": 'backend="numba"'}
PUBLIC = [
    "graphlift",
    "graphlift.extend",
    "graphlift.testing",
    *[f"graphlift_{n}" for n in ("sources", "guards", "native")],
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXT[page], re.MULTILINE | re.DOTALL)


def output_of(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, cwd=ROOT, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python")],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_code_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    code = "\n".join(blocks(page, "python"))
    for library, sign in OPTIONAL.items():
        if sign in code:
            pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path))
    (script := tmp_path / "page.py").write_text(code, encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


def headings(page):
    titles = re.findall(r"^#+ (.*)", TEXT[page], re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", TEXT[page], flags=re.DOTALL)
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not heading or heading in headings(target), f"{page.name}: {path}#{heading}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", TEXT[ROOT / "README.md"]))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_is_in_the_manual(module):
    words = set(re.findall(r"\w+", " ".join(TEXT.values())))
    assert set(importlib.import_module(module).__all__) - words == set()


def test_the_page_of_reasons_is_current():
    written = runpy.run_path(str(ROOT / "scripts" / "write_reasons.py"))["page"]()
    assert TEXT[ROOT / "docs" / "reasons.md"] == written, "run scripts/write_reasons.py"


def test_the_sample_report_is_what_the_command_prints():
    (sample,) = blocks(ROOT / "docs" / "explain.md", "text")
    assert sample in output_of("-m", "graphlift", "explain", "examples/diagnose.py")


def test_quickstart_shows_the_graph_the_guards_and_a_hit():
    shown = output_of("examples/quickstart.py")
    assert "def graph(scores):" in shown
    assert "settings['temperature'] == 0.5" in shown
    assert "cache hits: 1" in shown
