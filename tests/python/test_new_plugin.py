"""From `opmeter plugin new` to a new column."""

import os
import shutil
from pathlib import Path

import pytest
import tvm_models
from support import BUILD, MODEL, checked, cli, module, run

import opmeter.tvm


@pytest.mark.parametrize(
    ("lang", "source", "most_lines", "commands", "library", "metric"),
    [
        ("rust", "src/lib.rs", 29, ["cargo test", "cargo build --release"], "target/release/libmy_meter.so", "pages"),
        ("c", "collector.c", 49, ["make test", "make"], "libmy_meter.so", "cpu-time"),
    ],
)
def test_a_new_collector_builds_alone_and_works_under_tract_and_tvm(
    lang, source, most_lines, commands, library, metric, monkeypatch
):
    monkeypatch.delenv("CARGO_TARGET_DIR", raising=False)
    installed = shutil.copy(BUILD / "opmeter", Path.cwd())
    printed = run(installed, "plugin", "new", "my-meter", "--lang", lang).stdout
    code = Path("my-meter", source).read_text()
    assert len(code.splitlines()) <= most_lines and "unsafe" not in code and library in printed
    checkout = str(MODEL.parents[1])
    assert not any(checkout in file.read_text() for file in Path("my-meter").rglob("*") if file.is_file())
    for command in commands:
        assert command in printed and "warning" not in run(*command.split(), cwd="my-meter").stderr
    library = Path("my-meter", library)
    assert "passed every check" in module("plugin", "check", library).stdout
    assert f"my_meter.{metric}" in run(installed, "run", MODEL, "--plugin", library).stdout.splitlines()[0]
    data = checked(opmeter.tvm.profile(tvm_models.vm("mlp"), "main", *tvm_models.inputs("mlp"), plugins=library))
    assert all(row["values"][f"my_meter.{metric}"]["status"] == "exact" for row in data["rows"])


def test_new_never_overwrites_a_file():
    Path("mine").mkdir()
    Path("mine/test.c").write_text("mine")
    assert "test.c exists already" in cli("plugin", "new", "mine", "--lang", "c", status=1).stderr
    assert os.listdir("mine") == ["test.c"] and Path("mine/test.c").read_text() == "mine"
