"""The manual's examples run, and its links and tables are current."""

import re

import pytest

from scripts import matrix
from tests import support
from tfmetal_compat import cli
from tfmetal_compat.fixes import FIXES

PAGES = [support.ROOT / "README.md", *sorted((support.ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
]


def page_text(name):
    return (support.ROOT / "docs" / name).read_text()


@pytest.mark.device
@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(compile(code, "<example>", "exec"), names)
    for name, function in names.items():
        if name.startswith("test_"):
            function()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_every_fix_has_a_section():
    assert all(f"## `{fix.name}`" in page_text("fixes.md") for fix in FIXES)


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 12_000


def test_the_matrix_table_is_current():
    assert matrix.table() in page_text("development.md")


def test_every_variable_is_documented():
    sources = [*(support.ROOT / "tfmetal_compat").rglob("*.py")]
    used = {
        name for path in sources for name in re.findall(r'"(TFMETAL_COMPAT\w*)"', path.read_text())
    }
    internal = re.compile("TFMETAL_COMPAT_(RUN_|EMULATED|SIM_FAULTS|SIM_SHADER_COMPILER)")
    assert not [n for n in used if not internal.match(n) and f"`{n}`" not in page_text("api.md")]


@pytest.mark.no_tensorflow
@pytest.mark.parametrize("command", ["", *cli.COMMANDS])
def test_help_shows_an_example(command):
    result = support.cli(*command.split(), "--help")
    assert result.returncode == 0, result.stderr
    assert re.search(rf"examples?:\n.*tfmetal-compat {command}", result.stdout)
