"""The examples run, and so does each command and snippet in the docs that uses their model."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flatlite import cli
from flatlite.converter.frontends import composites
from support import random

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RUNNABLE_SNIPPETS = "README.md", "usage.md", "builder.md"


@pytest.fixture(autouse=True)
def example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(composites, "_REGISTERED", {})
    runpy.run_path(ROOT / "examples" / "make_onnx.py")
    np.save("samples.npy", random(30, 3, 32, 32))
    Path("labels.txt").write_text("\n".join("abcdefghij"))


def blocks(page, languages):
    return re.findall(
        rf"^```(?:{languages})\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M
    )


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script):
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_commands_and_snippets(page):
    text = "".join(blocks(page, "console|sh|bash")).replace("\\\n", "")
    for line in re.findall(r"^(?:\$ )?flatlite (.*)", text, re.M):
        name, *arguments = shlex.split(line, comments=True)
        with cli.commands.commands[name].make_context(name, arguments[:]) as context:
            if arguments[0].startswith("example."):
                context.command.invoke(context)
    names = {}
    for snippet in blocks(page, "python"):
        code = compile(snippet, page.name, "exec")
        if page.name in RUNNABLE_SNIPPETS:
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_builder_page_names_real_methods():
    import flatlite

    rows = re.findall(
        r"^\| \w.* \| (`.*) \|$", (ROOT / "docs/builder.md").read_text(encoding="utf-8"), re.M
    )
    methods = re.findall(r"`(\w+)`", " ".join(rows))
    assert len(methods) > 80 and all(hasattr(flatlite.Builder, name) for name in methods)
