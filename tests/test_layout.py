"""The package keeps to the layout in docs/architecture.md."""

import ast
import re

import pytest

from tests import support

PACKAGE = support.ROOT / "tfmetal_compat"

pytestmark = pytest.mark.no_tensorflow


def depths():
    """Each part's row in the table, from the top."""
    page = (support.ROOT / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.split("## Layout")[1].split("\n## ")[0], re.M)
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def imported_names(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_names(child)


def imports():
    for path in PACKAGE.rglob("*.py"):
        for name in imported_names(ast.parse(path.read_text())):
            yield path.relative_to(PACKAGE).as_posix(), name


def test_imports_run_downward():
    depth, upward = depths(), set()
    for file, name in imports():
        package, target, *_ = [*name.split("."), ""]
        part, target = re.split(r"[/.]", file)[0], target if target in depth else "__init__"
        if package == PACKAGE.name and target != part and depth[target] <= depth[part]:
            upward.add((file, target))
    assert not upward


def test_the_table_lists_every_part():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {part.removesuffix(".py") for part in parts} == set(depths())


def test_tensorflows_private_api_stays_in_the_graph_and_the_runtime():
    private = ("tensorflow.python", "tensorflow.core", "tensorflow.compiler")
    assert {file.split("/")[0] for file, name in imports() if name.startswith(private)} == {
        "graph",
        "runtime",
    }


def test_few_modules_stand_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 6
