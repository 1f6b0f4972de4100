"""The shape of the project itself."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["schema", "runtime", "converter", "cli"]


def imported_layers(path):
    package = ".".join(["flatlite", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield from resolve_name("." * node.level + (node.module or ""), package).split(".")[1:2]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "flatlite" not in ast.unparse(node).split()[1], f"{path}: imports are relative"


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_run_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        assert set(imported_layers(path)) <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_every_package_is_installed():
    listed = re.search(r"packages = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.DOTALL)[1]
    folders = {path.parent for layer in LAYERS[:-1] for path in (ROOT / layer).rglob("*.py")}
    packages = {".".join(["flatlite", *folder.relative_to(ROOT).parts]) for folder in folders}
    assert set(re.findall(r'"(.+)"', listed)) == {"flatlite", *packages}
