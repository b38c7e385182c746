"""`opmeter run`, `list` and `doctor`."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, HOSTILE, MODEL, checked, cli, minilm, names, onnx_file, profiled, row, run, tool

NAN_MODEL = "g (float[2, 3] x) => (float[2, 3] z) { a = Tanh(x) \n b = Sqrt(a) \n z = Exp(b) }"


def test_the_table_has_every_column_folds_its_tail_and_fits_the_terminal():
    text = cli("run", MODEL, "-e", "page-faults").stdout
    header = "Name Op Duration Percent Device Count Mean Median p99 Min Max page-faults Shapes"
    assert text.splitlines()[0].split() == header.split()
    assert all(part in text for part in ("more rows)", "\nSum", "\nUnattributed", "\nTotal", "executor=tract"))
    assert "more rows" not in cli("run", MODEL, "--all").stdout
    assert max(map(len, cli("run", MODEL, env={"COLUMNS": 80}).stdout.splitlines())) <= 80


def test_with_no_metrics_named_it_shows_counters_that_work():
    data = profiled("--dim", "batch=2")
    assert names(data)[0] == "duration" and len(names(data)) >= 3 and not data["notes"][1:]
    assert all(metric["status"] == "available" for metric in data["metrics"])
    assert row(data, "attn.softmax")["shapes"] == "float32[2, 4, 256, 256]"
    assert "batch=1" in profiled()["notes"][-1]


def test_with_no_pmu_cycles_are_not_available_and_strict_fails():
    if "yes  cycles" in cli("list", "cycles").stdout:
        pytest.skip("this machine has a PMU")
    done = cli("run", MODEL, "-e", "cycles,cache-misses,page-faults", "--warmup", 0, "-o", "r.json")
    assert "n/a" in done.stdout and "no PMU" in done.stderr and "--simulate" in done.stderr
    data = checked(Path("r.json"))
    assert data["totals"]["page-faults"]["sum"] > 0 and data["rows"][0]["values"]["cycles"] == {"status": "missing"}
    assert "no PMU" in cli("run", MODEL, "-e", "cycles,page-faults", "--strict", status=1).stderr


def test_the_plugins_give_the_same_report_as_the_bundled_collectors():
    def outline(data):
        metrics = [{key: value for key, value in it.items() if "overhead" not in key} for it in data["metrics"]]
        return metrics, [(it["name"], it["shapes"], it["calls"], it["values"]["tensors.bytes"]) for it in data["rows"]]

    chosen = ["-e", "cycles,page-faults,PAPI_FP_OPS,os.cpu-time,tensors.bytes,sim.instructions,bandwidth"]
    collectors = ("time", "perf", "papi", "os", "tensors", "sim")
    plugins = [f"--plugin={BUILD}/libopmeter_plugin_{name}.so" for name in collectors]
    assert outline(profiled(*chosen, "--no-builtin", *plugins)) == outline(profiled(*chosen))
    assert names(profiled("--no-builtin", plugins[1], "-e", "page-faults")) == ["page-faults"]


def test_minilm_with_a_config_file_and_the_c_collector(c_plugin):
    Path("c.toml").write_text(f'metrics = ["task-clock", "page-faults", "thread-cpu-time"]\nplugins = ["{c_plugin}"]')
    data = profiled("--config", "c.toml", model=minilm())
    total = data["totals"]["duration"]
    assert len(data["rows"]) > 100 and all(it["values"]["thread-cpu-time"]["sum"] > 0 for it in data["rows"])
    # In CPU time, which other work on the machine cannot stretch.
    assert (
        total["sum"] > 0 and data["totals"]["task-clock"]["unattributed"] < 0.05 * data["totals"]["task-clock"]["sum"]
    )


def test_tracts_worker_threads_are_counted(c_plugin):
    model = onnx_file("m.onnx", "g (float[768, 768] x, float[768, 768] y) => (float[768, 768] z) { z = MatMul(x, y) }")
    data = profiled("--threads", 2, "-e", "task-clock,thread-cpu-time", "--plugin", c_plugin, model=model)
    product = next(it for it in data["rows"] if it["op"] == "OptMatMul")
    assert (
        product["shapes"].startswith("float32[768, 768], float32[768, 768]") and data["configuration"]["threads"] == 2
    )
    assert product["values"]["task-clock"]["sum"] > 1.2 * product["values"]["thread-cpu-time"]["sum"]


def test_flags_win_over_the_environment_which_wins_over_the_file(c_plugin):
    Path("sub").mkdir()
    Path("sub/mine.so").write_bytes(c_plugin.read_bytes())
    Path("sub/c.toml").write_text('metrics = ["thread-cpu-time"]\nplugins = ["mine.so"]\nruns = 3\nwarmup = 1')
    env = {"OPMETER_CONFIG": "sub/c.toml"}
    assert names(data := profiled(env=env))[1:] == ["thread-cpu-time"] and data["configuration"]["runs"] == 3
    env["OPMETER_METRICS"] = "page-faults"
    assert names(profiled(env=env))[1:] == ["page-faults"]
    data = profiled("-e", "cs,cpu/event=0x3c,umask=0/", "--runs", 2, env=env)
    assert names(data)[1:] == ["cs", "cpu/event=0x3c,umask=0/"] and data["configuration"]["runs"] == 2
    cli("run", MODEL, env={"OPMETER_PLUGIN_PATH": "sub", "OPMETER_OUTPUT": "r.json"})
    assert "thread-cpu-time" in names(checked(Path("r.json")))
    assert "thread-cpu-time" not in names(profiled(cwd="sub", env={"OPMETER_PLUGIN_PATH": ":"}))


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffmetrics = ["page-faults", "task-clock"]\r\nruns = 2\r\n'.encode(),
        b'metrics = [" Page-Faults ", "TASK-CLOCK "]\nruns = 2',
        b'metrics = "page-faults, task-clock,"\nruns = 2',
        'metrics = "page-faults, task-clock"\nruns = 2'.encode("utf-16"),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(text):
    Path("c.toml").write_bytes(text)
    data = profiled("--config", "c.toml")
    assert names(data) == ["duration", "page-faults", "task-clock"] and data["configuration"]["runs"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx", "cannot open the model missing.onnx"),
        ("truncated.onnx", "truncated"),
        ("empty.onnx", "it is empty"),
        ("unsupported.onnx", "Frobnicate"),
        ("ok.onnx --input image=wrong.npy", "must have the shape [batch, 3, 64, 64], but wrong.npy has [1, 3, 8, 8]"),
        ("ok.onnx --input image=double.npy", "must have the type float32"),
        ("ok.onnx --input image=empty.onnx", "cannot read empty.onnx as .npy"),
        ("ok.onnx --input imag=wrong.npy", "did you mean `image`?"),
        ("ok.onnx --dim bach=2", "did you mean `batch`?"),
        ("ok.onnx --dim batch=99999999999999999", "memory that is available"),
        ("ok.onnx -e page-fualts", "did you mean `page-faults`?"),
        ("ok.onnx -e cycles:x", "modifier"),
        ("ok.onnx --config key.toml", "key.toml, line 2: unknown key `warmpu`; did you mean `warmup`?"),
        ("ok.onnx --config type.toml", "line 1: `runs` must be a whole number"),
        ("ok.onnx --config syntax.toml", "syntax.toml, line 2"),
        ("ok.onnx --config option.toml", "did you mean `threads`?"),
        ("ok.onnx --runs 99999999 -o no/folder/r.json", "cannot write no/folder/r.json"),
        ("ok.onnx --runs 99999999 --sort duratoin", "did you mean `duration`?"),
        ("ok.onnx --runs 99999999 --phase decode", "no phase or model `decode` (it has ok.onnx)"),
        ("ok.onnx --config sample.toml", "`sample` must be at least 1"),
        ("ok.onnx -o r.xls", "cannot tell the format of r.xls"),
        ("ok.onnx --plugin key.toml", "cannot use plugin key.toml"),
        ("ok.onnx --isolate --number 0", "`number` must be at least 1"),
        ("ok.onnx --isolate --cooldown-ms -1", "`cooldown_ms`"),
        ("ok.onnx --dump-tensors .", "it is not empty"),
    ],
)
def test_bad_input_gets_one_clear_error(arguments, cause):
    model = MODEL.read_bytes()
    files = {"ok.onnx": model, "truncated.onnx": model[:9999], "empty.onnx": b"", "key.toml": b"runs = 1\nwarmpu = 2"}
    files |= {
        "sample.toml": b"sample = 0",
        "type.toml": b"runs = -1",
        "syntax.toml": b"\nmetrics = [",
        "option.toml": b"[collectors.perf]\nthread = 1",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    onnx_file("unsupported.onnx", "g (float[2] x) => (float[2] y) { y = Frobnicate(x) }")
    np.save("wrong.npy", np.zeros((1, 3, 8, 8), np.float32))
    np.save("double.npy", np.zeros((1, 3, 64, 64)))
    done = cli("run", *arguments.split(), status=1)
    assert cause in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.parametrize("arguments", ["run", "run m --runs 0", "run m --dim batch", "run m --format xls", "frob"])
def test_wrong_usage_exits_with_2(arguments):
    assert "error:" in cli(*arguments.split(), status=2).stderr


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([BUILD / "opmeter", "run", MODEL, "--dim", "batch=1"], stdout=writing, stderr=subprocess.PIPE)
    assert done.returncode == 0 and b"error" not in done.stderr


def test_long_work_shows_a_bar_and_ctrl_c_saves_the_runs_that_had_finished():
    Path("r.json").write_text("older")
    ours, theirs = pty.openpty()
    command = [BUILD / "opmeter", "run", MODEL, "--runs", "99999999", "-o", "r.json"]

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.alarm(120)

    with subprocess.Popen(command, stderr=theirs, env={"TERM": "xterm"}, preexec_fn=as_in_a_terminal) as process:
        os.close(theirs)
        seen = b""
        while not re.search(rb"run ([3-9]|\d\d+)/200000000", seen):
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT and os.listdir() == ["r.json"]
    data = checked(Path("r.json"))
    assert row(data, "attn.softmax")["calls"] == data["runs"]["counted"] and "interrupted" in data["notes"][-1]


def test_a_file_is_replaced_and_never_written_in_place():
    Path("r.json").write_text("older")
    with Path("r.json").open() as reader:
        cli("run", MODEL, "-o", "r.json")
        # A writer that truncates the file would change what this reader sees.
        assert reader.read() == "older"
    assert checked(Path("r.json"))["rows"] and os.listdir() == ["r.json"]


def no_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def test_tensors_that_cannot_be_saved_are_an_error_and_the_table_still_comes():
    done = cli("run", MODEL, "--dump-tensors", "d", status=1, preexec_fn=no_room)
    assert "error: the tensors were not all saved in d" in done.stderr and "File too large" in done.stderr
    assert "Total" in done.stdout
    Path("c.toml").write_text('[collectors.Tensors]\ndump = "e"')
    assert "not all saved in e" in cli("run", MODEL, "--config", "c.toml", status=1, preexec_fn=no_room).stderr


def test_the_model_is_named_and_every_run_is_accounted_for():
    data = profiled("--by", "model", "--phase", "model.onnx", "--runs", 3)
    assert [it["name"] for it in data["rows"]] == ["model.onnx"]
    assert data["runs"] == {"counted": 3, "warmup": 2, "unsampled": 3, "failed": 0, "unseen": 0}


def test_a_write_that_fails_half_way_loses_neither_the_older_file_nor_the_table():
    Path("r.json").write_text("older")
    done = cli("run", MODEL, "-o", "r.json", status=1, preexec_fn=no_room)
    assert "cannot write r.json" in done.stderr and "Total" in done.stdout
    assert os.listdir() == ["r.json"] and Path("r.json").read_text() == "older"
    assert "No space left" in cli("run", MODEL, "--format", "json", "-o", "/dev/full", status=1).stderr


def test_dumped_tensors_match_numpy_and_a_nan_is_traced_to_its_operator():
    x = np.asfortranarray(np.array([[1, 2, -3], [4, -5, 6]], np.float32))
    np.save("x.npy", x)
    model = onnx_file("m.onnx", NAN_MODEL, ["tanh", "sqrt", "exp"])
    data = profiled(
        "--input", "x=x.npy", "-e", "tensors.nans,tensors.bytes-in,bandwidth", "--dump-tensors", "d", model=model
    )
    assert [it["values"]["tensors.nans"]["max"] for it in data["rows"]] == [0, 2, 2]
    assert "the first NaN is in the output of `sqrt`" in data["notes"]
    tanh = data["rows"][0]["values"]
    assert tanh["tensors.bytes-in"]["max"] == 24 and tanh["bandwidth"]["value"] == pytest.approx(
        48 / tanh["duration"]["mean"]
    )
    assert (tanh["duration"]["runs"], tanh["tensors.nans"]["runs"], data["rows"][0]["calls"]) == (10, 10, 20)
    index = json.loads(Path("d/index.json").read_text())
    assert [it["name"] for it in index] == ["tanh", "sqrt", "exp"]
    with np.errstate(invalid="ignore"):
        for entry, function in zip(index, (np.tanh, np.sqrt, np.exp), strict=True):
            np.testing.assert_allclose(np.load(f"d/{entry['inputs'][0]['file']}"), x, rtol=1e-5)
            np.testing.assert_allclose(np.load(f"d/{entry['outputs'][0]['file']}"), x := function(x), rtol=1e-5)


def test_no_dumped_file_lands_outside_its_folder():
    nodes = "\n".join(f"v{at + 1} = {('Sin', 'Cos')[at % 2]}(v{at})" for at in range(len(HOSTILE)))
    model = onnx_file("m.onnx", f"g (float[2] v0) => (float[2] v{len(HOSTILE)}) {{ {nodes} }}", HOSTILE)
    cli("run", model, "--dump-tensors", "a/d")
    assert sorted(os.listdir()) == ["a", "m.onnx"] and os.listdir("a") == ["d"]
    assert [it["name"] for it in json.loads(Path("a/d/index.json").read_text())] == HOSTILE
    assert len(os.listdir("a/d")) == 2 * len(HOSTILE) + 1


def test_isolation_keeps_each_repeat_and_says_so():
    data = profiled("--isolate", "--repeat", 4, "--min-repeat-ms", 0.2, "-e", "page-faults")
    assert all(len(it["values"]["page-faults"]["repeats"]) == 4 for it in data["rows"])
    assert data["configuration"]["isolated"] and any("in isolation" in note for note in data["notes"])


def test_a_scan_is_marked_opaque():
    body = "body = b (float[8] s, float[8] e) => (float[8] t, float[8] o) { t = Add(s, e) \n o = Tanh(t) }"
    scan = f"last, all = Scan <num_scan_inputs = 1, {body}> (start, x)"
    data = profiled(model=onnx_file("m.onnx", f"g (float[8] start, float[5, 8] x) => (float[5, 8] all) {{ {scan} }}"))
    assert any("(opaque)" in it["op"] for it in data["rows"])


def test_two_simulated_runs_agree_and_show_no_durations():
    tool("valgrind")
    first, second = (profiled("--simulate") for _ in range(2))
    assert names(first) == ["duration", "sim.instructions", "sim.l1d-misses", "sim.ll-misses", "sim.branch-misses"]
    assert first["metrics"][0]["status"] == "unavailable" and any("32768,8,64" in note for note in first["notes"])
    assert (first["configuration"]["runs"], first["configuration"]["warmup"]) == (1, 1)
    pairs = [
        [it["values"]["sim.instructions"] for it in rows] for rows in zip(first["rows"], second["rows"], strict=True)
    ]
    large = [(a, b) for a, b in pairs if a["self"] > first["totals"]["sim.instructions"]["sum"] / 100]
    assert len(large) > 5 and all(
        a["status"] == "simulated" and abs(a["self"] / b["self"] - 1) < 0.01 for a, b in large
    )


def test_simulation_names_what_it_lacks():
    assert "apt install valgrind" in cli("run", MODEL, "--simulate", status=1, env={"PATH": "/nowhere"}).stderr
    Path("c.toml").write_text('[collectors.sim]\nl1 = "1000,3,64"')
    assert "option `l1`" in cli("run", MODEL, "--simulate", "--config", "c.toml", status=1).stderr


def test_list_calls_available_only_what_can_be_counted(c_plugin):
    text = cli("list", "--all", "--plugin", c_plugin).stdout
    available = [line.split()[1] for line in text.splitlines() if line.startswith("  yes ")]
    assert {"duration", "page-faults", "thread-cpu-time", "bandwidth"} <= set(available) and "option threads" in text
    for at in range(0, len(available), 50):
        cli("run", MODEL, "--strict", "--runs", 1, "--plugin", c_plugin, "-e", ",".join(available[at : at + 50]))
    assert "did you mean" in cli("list", "cycels", status=1).stderr


def test_doctor_gives_the_remedy_for_what_is_missing():
    assert "yes  Kernel counters" in cli("doctor").stdout
    text = run("sh", "-c", f"ulimit -n 100; PATH=/nowhere exec {BUILD}/opmeter doctor").stdout
    assert "apt install valgrind" in text and "ulimit -n 4096" in text
