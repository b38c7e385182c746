import pytest

pytest.register_assert_rewrite("support")

from support import ROOT, cc  # noqa: E402


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OPMETER_METRICS", "OPMETER_OUTPUT", "OPMETER_CONFIG", "OPMETER_PLUGIN_PATH", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def c_plugin(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "libcpu_time.so"
    return cc(ROOT / "examples/c-collector/cpu_time.c", library, "-std=c99", "-shared", "-fPIC")


@pytest.fixture(params=["single runs", "whole session"])
def is_whole_session(request, monkeypatch):
    """The second stands for a version of ONNX Runtime on which the trial of single runs fails."""
    if request.param == "whole session":
        monkeypatch.setattr("opmeter.ort._trial.profiled_options", lambda _: None)
    return request.param == "whole session"
