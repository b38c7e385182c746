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
