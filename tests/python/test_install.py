"""Installing as users do, outside the checkout. What is installed from git is the last commit."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from support import BUILD, MODEL, ROOT, run

SCRIPT = """
import opmeter, opmeter.tvm, sys, tvm_models
assert opmeter.__file__.startswith(sys.prefix)
print(opmeter.tvm.profile(tvm_models.vm("mlp"), "main", *tvm_models.inputs("mlp")))
"""


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_pip_install(source):
    run(sys.executable, "-m", "venv", "venv")
    if source == "sdist":
        run("maturin", "sdist", "--out", Path.cwd(), cwd=ROOT)
    files = {"wheel": Path(os.environ["OPMETER_CACHE"], "wheels").glob("*.whl"), "sdist": Path().glob("*.tar.gz")}
    package = next(files[source]) if source in files else f"git+{ROOT.as_uri()}"
    # A target folder of its own, so that the commit's build never passes for the working tree's.
    target = {"CARGO_TARGET_DIR": Path(os.environ["OPMETER_CACHE"], "target-pip")}
    if source == "sdist":
        # Its files are all dated 2006, so cargo would take an earlier build of them to be current.
        run("cargo", "clean", "--workspace", "--release", env=target, cwd=ROOT)
    run("venv/bin/pip", "install", package, env=target)
    assert "-none-manylinux_" in next(Path("venv").glob("lib/*/site-packages/opmeter-*/WHEEL")).read_text()
    assert "Kernel counters" in run("venv/bin/opmeter", "doctor").stdout
    model = shutil.copy(MODEL, ".")
    assert "-m pip install onnxruntime" in run("venv/bin/opmeter", "run", model, status=1).stderr
    # The executors are borrowed from the tests' own environment, which comes last on the path.
    next(Path("venv").glob("lib/*/site-packages")).joinpath("tvm.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(Path(__file__).with_name("tvm_models.py"), ".")
    assert "matmul" in run("venv/bin/python", "-c", SCRIPT).stdout
    assert "attn.softmax" in run("venv/bin/opmeter", "run", model).stdout


@pytest.fixture(scope="module")
def copy_of_the_build(tmp_path_factory):
    """It spares a second build of tract, and what is installed from git cannot replace the working tree's build."""
    target = tmp_path_factory.mktemp("target")
    run("cp", "--archive", "--reflink=auto", BUILD, target)
    yield target
    shutil.rmtree(target)


@pytest.mark.parametrize(
    "source", [["--path", ROOT / "cli"], ["--git", ROOT.as_uri(), "opmeter-cli"]], ids=["path", "git"]
)
def test_cargo_install(source, copy_of_the_build):
    run("cargo", "install", "--locked", "--root", "root", *source, env={"CARGO_TARGET_DIR": copy_of_the_build})
    assert "attn.softmax" in run("root/bin/opmeter", "run", shutil.copy(MODEL, ".")).stdout
