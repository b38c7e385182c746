"""The manual's blocks of shell, Python and TOML run, and its collectors and its tract snippet compile."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import BUILD, INSTALLED, MODEL, ROOT, blocks, cc, cli, minilm, run, tool

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


# The tests of PyTorch and of llama.cpp run the examples on their pages.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in ("pytorch", "llama")], ids=lambda page: page.name
)
def test_its_commands_scripts_and_configs_run(page):
    shutil.copytree(ROOT / "examples", "examples")
    # Every line runs, but for the one that runs these tests.
    commands = re.sub(r"^scripts/test\b.*", "", "".join(blocks(page, "sh")), flags=re.M)
    commands = re.sub(r"^scripts/", f"{ROOT}/scripts/", commands, flags=re.M)
    if "--simulate" in commands:
        tool("valgrind")
    if "hf download" in commands:
        minilm()
    # Readers have the wheel's command, unless a page says that it needs the one with tract.
    folder = BUILD if "the command with tract" in page.read_text() else INSTALLED.parent
    run("bash", "-ec", commands, env={"PATH": f"{folder}:{os.environ['PATH']}"})
    Path("page.py").write_text("".join(blocks(page, "python")))
    run(sys.executable, "page.py")
    for config in blocks(page, "toml"):
        Path("page.toml").write_text(config)
        cli("run", MODEL, "--config", "page.toml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"(?<!\")\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def test_the_tutorials_collectors_build_and_pass_the_check(monkeypatch):
    monkeypatch.delenv("CARGO_TARGET_DIR", raising=False)
    (c_source,), (rust_source,) = (blocks(ROOT / "docs/collectors.md", language) for language in ("c", "rust"))
    Path("blocks.c").write_text(c_source)
    cli("plugin", "check", cc("blocks.c", "blocks.so", "-shared", "-fPIC"))
    cli("plugin", "new", "large")
    Path("large/src/lib.rs").write_text(rust_source)
    assert "1 passed" in run("sh", "-c", "cargo test && cargo build", cwd="large").stdout
    cli("plugin", "check", "large/target/debug/liblarge.so")


def test_the_tract_snippet_is_the_one_that_rustdoc_compiles():
    (snippet,) = blocks(ROOT / "docs/executors.md", "rust")
    assert snippet in re.sub(r"^//! ?", "", (ROOT / "executors/tract/src/lib.rs").read_text(), flags=re.M)
