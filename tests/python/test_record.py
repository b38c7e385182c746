"""`opmeter record` and `python -m opmeter`: every process of a program is followed, and the program is not changed."""

import concurrent.futures
import json
import os
import re
import resource
import signal
import socket
import statistics
import sys
import sysconfig
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from programs import APP, FRONT_ENDS, recorded, report, runs_and_calls, write_program
from support import (
    INSTALLED,
    checked,
    cli,
    counted_runs,
    installed,
    module,
    onnx_file,
    row,
    run,
    start_as_from_a_terminal,
    wait_for,
)

front_ends = pytest.mark.parametrize("front_end", FRONT_ENDS)


@pytest.mark.parametrize("flags", [[], ["--preload", "--threads", 3]], ids=["sync", "preloaded threads"])
def test_gunicorn_ended_by_sigterm_has_exactly_the_requests_that_it_served(flags):
    write_program(APP, name="app.py")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = [INSTALLED.with_name("gunicorn"), "-w", 2, "-b", f"fd://{listener.fileno()}", *flags, "app:app"]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def ask(number):
            size = 5 if number % 7 == 0 else 4
            try:
                answer = direct.open(f"http://127.0.0.1:{listener.getsockname()[1]}/{size}", timeout=120)
            except urllib.error.HTTPError as refusal:
                answer = refusal
            with answer:
                return answer.status, answer.read()

        command = [INSTALLED, "record", "-o", "r.json", "--", *server]
        with start_as_from_a_terminal(*command, pass_fds=[listener.fileno()], env={"HOME": os.getcwd()}) as process:
            answers = []

            def both_workers_have_served():
                with concurrent.futures.ThreadPoolExecutor(8) as pool:
                    answers.extend(pool.map(ask, range(210)))
                return len({worker for _, worker in answers}) == 2

            wait_for(both_workers_have_served)
            process.terminate()
            process.communicate()
    data, statuses = report(), [status for status, _ in answers]
    assert process.returncode == 0 and statuses.count(400) == len(answers) / 7
    assert data["runs"] == {
        "counted": statuses.count(200),
        "failed": statuses.count(400),
        "warmup": 0,
        "unsampled": 0,
        "unseen": 0,
    }
    assert counted_runs(data) == {"m.onnx/": statuses.count(200)} and row(data, "exp")["calls"] == statuses.count(200)
    assert data["configuration"]["processes"] == 2 and not any("process" in note for note in data["notes"])


POOL = """
import multiprocessing
def work(_):
    global model
    if "model" not in globals():
        model = make()
    model()
if __name__ == "__main__":
    for _ in range(10):
        work(0)
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.map(work, range(100), 5)
"""


@front_ends
@pytest.mark.parametrize(
    ("executor", "method"),
    [("ort", "fork"), ("ort", "spawn"), ("ort", "forkserver"), ("tvm", "fork"), ("tvm", "spawn")],
)
def test_the_runs_of_a_pools_workers_join_the_parents(front_end, executor, method):
    run(*FRONT_ENDS[front_end]("-o", "r.json"), write_program(POOL, executor), method)
    assert runs_and_calls(report()) == (110, 110) and len(report()["phases"]) == 1 and not Path("r.2.json").exists()


def test_the_median_of_several_processes_is_that_of_all_their_runs():
    recorded(sys.executable, write_program(POOL), "fork", flags=["--keep-calls"])
    data = report()
    times = [it["values"][0] for it in data["kept_runs"]]
    assert len(times) == 110 and data["totals"]["duration"]["median"] == statistics.median_low(times)
    assert row(data, "exp")["values"]["duration"]["p99"] and "distribution" not in json.dumps(data)


@front_ends
def test_runs_on_a_thread_that_is_not_joined_and_in_an_exit_handler_count(front_end):
    body = """
    import atexit, threading
    model = make()
    atexit.register(lambda: [model() for _ in range(3)])
    threading.Thread(target=lambda: [threading.main_thread().join(), [model() for _ in range(20)]]).start()
    """
    run(*FRONT_ENDS[front_end]("-o", "r.json"), write_program(body))
    assert runs_and_calls(report()) == (23, 23)


def test_pytest_a_console_script_and_a_shell_script_are_followed():
    write_program("def test_it():\n    make()()\n", name="test_it.py")
    Path("both.sh").write_text(f"""
{sys.executable} -m pytest -q
PYTHONPATH=elsewhere {INSTALLED.with_name("pytest")} -q
{sys.executable} -I -m pytest -q
""")
    assert recorded("sh", "both.sh").stdout.count("1 passed") == 3 and runs_and_calls(report()) == (3, 3)


def test_python_m_opmeter_takes_a_module_code_the_tables_flags_and_the_interpreters():
    write_program("make()()\nprint(__name__, sys.argv[1:], sys.flags.optimize)")
    text = module("--by", "op", "--filter", "exp", "--sort", "duration", "-m", "program", "-c", "--all").stdout
    assert text.startswith("__main__ ['-c', '--all'] 0\n") and "\nExp " in text and "(filtered out)" in text
    text = run(sys.executable, "-Om", "opmeter", "--format", "csv", "-c", "import program", "-m").stdout
    assert text.startswith("program ['-m'] 1\nname,")
    assert module("program.py", "-m", "x").stdout.startswith("__main__ ['-m', 'x'] 0\n")


def test_each_model_phase_and_executor_has_its_name_in_one_report():
    Path("other").mkdir()
    onnx_file("other/m.onnx", "g (float[4] x) => (float[4] y) { y = Tanh(x) }", ["tanh"])
    write_program("for _ in range(4):\n    make()()", "tvm", name="second.py")
    body = """
    import opmeter, subprocess
    first, second = make(), make("other/m.onnx")
    first(), second(), second(), make()()
    with opmeter.phase("late"):
        first()
    subprocess.run([sys.executable, "second.py"], check=True)
    """
    done = recorded(sys.executable, write_program(body))
    data = report()
    assert counted_runs(data) == {"m.onnx/": 2, "m.onnx #2/": 2, "m.onnx/late": 1, "main/": 4}
    assert [it["name"] for it in data["phases"][1]["rows"]] == ["tanh"] and not done.stdout
    assert (
        re.search(r"`m.onnx #2` is \S*/other/m.onnx", done.stderr)
        and data["configuration"]["executor"] == "onnxruntime | tvm"
    )


@pytest.mark.parametrize("is_exported", [False, True])
def test_two_builds_of_one_tvm_model_are_two_models(is_exported):
    body = f"""
    import tvm
    from tvm.script import from_source
    for runs, target in enumerate(["llvm", tvm.target.Target({{"kind": "llvm", "opt-level": 0}})], 1):
        built = tvm.compile(from_source(tvm_models.HEAD + tvm_models.SOURCES["mlp"]), target)
        if {is_exported}:
            built.export_library(f"{{runs}}.so")
            built = tvm.runtime.load_module(f"{{runs}}.so")
        for _ in range(runs):
            tvm.relax.VirtualMachine(built, tvm.cpu())["main"](*tvm_models.inputs("mlp"))
    """
    recorded(sys.executable, write_program(body, "tvm"))
    assert counted_runs(report()) == {"main/": 1, "main #2/": 2}


def test_a_program_that_closes_all_descriptors_keeps_its_files_and_is_still_measured():
    body = """
    model = make()
    model()
    os.closerange(3, 1000)
    files = [open("m.onnx", "rb", buffering=0) for _ in range(30)]
    model(), model()
    print({file.tell() for file in files})
    """
    done = recorded(sys.executable, write_program(body), flags=["-e", "duration,task-clock,os.resident-growth"])
    totals = report()["totals"]
    assert done.stdout == "{0}\n" and not report()["notes"]
    assert totals["task-clock"]["runs"] == totals["os.resident-growth"]["runs"] == 3


def test_a_script_gets_a_report_for_each_session_in_the_order_in_which_they_were_made():
    body = (
        "first, second, third = make(), make(threads=2), make()\nthird(), third(), third(), second(), second(), first()"
    )
    module("-o", "r.json", write_program(body))
    reports = [checked(Path(name)) for name in ("r.json", "r.2.json", "r.3.json")]
    assert [(counted_runs(it), it["configuration"]["threads"]) for it in reports] == [
        ({"m.onnx/": 1}, 1),
        ({"m.onnx/": 2}, 2),
        ({"m.onnx/": 3}, 1),
    ]


@pytest.mark.parametrize("executor", ["ort", "tvm"])
def test_warmup_and_runs_skip_measure_and_then_leave_the_rest_out(executor):
    program = write_program("model = make()\nfor _ in range(50):\n    model()", executor)
    recorded(sys.executable, program, flags=["--warmup", 3, "--runs", 7])
    data = report()
    assert data["runs"] == {"counted": 7, "warmup": 3, "unsampled": 40, "failed": 0, "unseen": 0}
    assert runs_and_calls(data) == (7, 7) and data["totals"]["duration"]["unprofiled"]["runs"] == 40


def test_sigusr1_writes_the_report_so_far_and_the_program_goes_on():
    body = """
    model = make()
    for count in (5, 8):
        [model() for _ in range(count)]
        print("ready", flush=True)
        sys.stdin.readline()
    """
    command = [*FRONT_ENDS["record"]("-o", "r.json"), write_program(body)]
    with start_as_from_a_terminal(*command, stdin=-1) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGUSR1)
        wait_for(Path("r.json").exists)
        assert runs_and_calls(report()) == (5, 5) and "still running" in report()["notes"][-1]
        assert process.communicate("\n\n")[0] == "ready\n"
    assert process.returncode == 0 and runs_and_calls(report()) == (13, 13) and not report()["notes"]


@front_ends
def test_hundreds_of_sessions_need_no_more_descriptors_than_one(front_end):
    body = "models = [make() for _ in range(400)]\nfor model in models:\n    model()"
    command = [*FRONT_ENDS[front_end]("-o", "r.json"), write_program(body)]
    run(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    counts = [json.loads(path.read_text())["runs"]["counted"] for path in Path().glob("r*.json")]
    assert (sum(counts), len(counts)) == (400, 1 if front_end == "record" else 100)


@front_ends
def test_the_programs_input_output_path_and_own_sitecustomize_are_as_without_opmeter(front_end):
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text(
        "import os\nprint('mine')\nVALUE = os.environ['N'] = os.getenv('N', '') + '7'"
    )
    body = """
    import sitecustomize
    make()()
    print(sys.stdin.read(), sitecustomize.VALUE, sys.path, sys.argv, onnxruntime.__loader__.__class__)
    print([signal.getsignal(it) for it in signal.valid_signals()], signal.pthread_sigmask(signal.SIG_BLOCK, []))
    print(onnxruntime.get_available_providers(), len(onnxruntime.get_ep_devices()), os.execve in os.supports_fd)
    print("to stderr", file=sys.stderr)
    sys.exit(42)
    """
    options = {"input": "héllo", "status": 42, "env": {"PYTHONPATH": "mine"}}
    alone = run(sys.executable, write_program(body), "a b", **options)
    watched = run(*FRONT_ENDS[front_end](), "program.py", "a b", **options)
    # The Python that opmeter itself runs in has that `sitecustomize` too.
    table = r"(?s)Name .*\nConfiguration: [^\n]*\n"
    assert re.sub(table, "", watched.stdout) in ("mine\n" + alone.stdout, alone.stdout + "mine\n")
    assert watched.stderr.startswith(alone.stderr)


def test_a_program_that_is_not_python_keeps_its_environment_and_signals():
    probe = ["sh", "-c", "grep -E '^Sig(Blk|Ign)' /proc/self/status; env | sort; ls /proc/self/fd"]
    alone, watched = (
        run(*probe, env={"LANG": "C", "LC_CTYPE": ""}),
        installed("record", *probe, env={"LANG": "C", "LC_CTYPE": ""}),
    )
    added = set(watched.stdout.splitlines()) ^ set(alone.stdout.splitlines())
    assert {line.split("=")[0] for line in added} == {"PYTHONPATH", "LD_PRELOAD", "OPMETER_RECORDING"}
    assert (
        watched.stderr.startswith("error: nothing was measured: no Python process") and watched.stderr.count("\n") == 1
    )


@front_ends
@pytest.mark.parametrize(
    "change",
    [
        "sys.stdout = type('Out', (), {'write': len, 'flush': lambda _: None})()",
        "sys.stdout.close()",
        "os.dup2(os.open('/dev/full', os.O_WRONLY), 1)",
        "os.closerange(0, 1000); os.chdir('/')",
    ],
)
def test_every_file_is_saved_whatever_becomes_of_the_programs_output(front_end, change):
    run(*FRONT_ENDS[front_end]("-o", "r.json", "-o", "r.html"), write_program(f"make()()\n{change}"))
    assert runs_and_calls(report()) == (1, 1) and Path("r.html").exists()


def test_files_are_saved_when_the_table_cannot_be_printed():
    done = run("sh", "-c", f"{sys.executable} -m opmeter -o r.json {write_program('make()()')} >/dev/full", status=1)
    assert runs_and_calls(report()) == (1, 1) and "cannot write to standard output" in done.stderr


@pytest.fixture
def other_python():
    """An environment with the executor and without opmeter."""
    run(sys.executable, "-m", "venv", "--without-pip", "other")
    for package in ("onnxruntime", "numpy", "numpy.libs"):
        next(Path("other").glob("lib/*/site-packages")).joinpath(package).symlink_to(
            Path(sysconfig.get_path("purelib"), package)
        )
    return Path("other/bin/python").absolute()


def test_a_python_of_another_environment_is_profiled_or_is_told_what_to_install(other_python):
    program = write_program("make()()\nprint('done')")
    run(other_python, "-c", "import opmeter", status=1)
    recorded(other_python, program)
    assert runs_and_calls(report()) == (1, 1)
    # The binary has no package to lend.
    done = cli("record", "--", other_python, program)
    assert done.stdout == "done\n" and f"`{other_python} -m pip install .`" in done.stderr
    assert "relu" in cli("record", "--", sys.executable, program).stderr


def test_a_process_that_escapes_is_named(other_python):
    command = [INSTALLED, "record", "env", "-u", "PYTHONPATH", "other/bin/python", write_program("make()()\ninput()")]
    with start_as_from_a_terminal(*command, stdin=-1) as process:

        def report_so_far_has_a_note_first():
            process.send_signal(signal.SIGUSR1)
            lines.append(process.stderr.readline())
            return "nothing has been measured yet" not in lines[-1]

        lines = []
        # SIGUSR1 is safe once the program has been started.
        wait_for(lambda: len(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()) == 2)
        wait_for(report_so_far_has_a_note_first)
        process.communicate("\n")
    assert "program.py` loaded an executor but was not profiled" in lines[-1]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("-- no-such-command", 127, "cannot start `no-such-command`"),
        ("-- ./program.py", 126, "record -- python SCRIPT"),
        ("-e cycels -- touch ran", 1, "did you mean `cycles`"),
        ("--sort duratoin -- touch ran", 1, "did you mean `duration`"),
        ("-o no/r.json -- touch ran", 1, "cannot write no/r.json"),
        ("--sample 0 -- touch ran", 1, "at least 1"),
        ("--", 2, "COMMAND"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(arguments, status, cause):
    write_program("")
    assert cause in installed("record", *arguments.split(), status=status).stderr and not Path("ran").exists()


def test_a_program_that_ends_within_its_warmup_is_told_so():
    error = recorded(sys.executable, write_program("make()()"), flags=["--warmup", 5]).stderr
    assert "'m.onnx' has no report" in error and "1 warm-up" in error and not Path("r.json").exists()
