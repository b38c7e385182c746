"""However a recorded program ends, its finished runs are in the report and its exit status is its own."""

import os
import signal
import sys
from pathlib import Path

import pytest
from programs import FRONT_ENDS, recorded, report, runs_and_calls, write_program
from support import run, start_as_from_a_terminal, wait_for

front_ends = pytest.mark.parametrize("front_end", FRONT_ENDS)
RAISED_AGAIN = """
def handler(number, _):
    model()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
signal.signal(signal.SIGTERM, handler)
signal.raise_signal(signal.SIGTERM)"""


def ended(*command):
    with start_as_from_a_terminal(*command) as process:
        return process.communicate()[0], process.returncode


@front_ends
@pytest.mark.parametrize(
    ("ending", "runs"),
    [
        ("1 / 0", 25),
        ("os._exit(3)", 25),
        ("os.execv('/bin/sh', ['sh', '-c', 'exit 4'])", 25),
        ("import ctypes; ctypes.CDLL(None).exit(5)", 25),
        ("signal.raise_signal(signal.SIGINT)", 25),
        ("os.kill(os.getpid(), signal.SIGTERM)", 25),
        ("os.kill(os.getpid(), signal.SIGHUP)", 25),
        (RAISED_AGAIN, 26),
    ],
    ids=["exception", "_exit", "exec", "C's exit", "SIGINT", "SIGTERM", "SIGHUP", "raised again"],
)
def test_every_finished_run_is_kept_and_the_status_is_the_programs(front_end, ending, runs):
    program = write_program(f"model = make()\nfor _ in range(25):\n    model()\n{ending}\nprint('after', flush=True)")
    output, status = ended(*FRONT_ENDS[front_end]("-o", "r.json"), program)
    assert status == ended(sys.executable, program)[1] != 0 and "after" not in output
    assert runs_and_calls(report()) == (runs, runs) and not report()["notes"]


@pytest.mark.parametrize("executor", ["ort", "tvm"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_the_middle_of_busy_threads_loses_no_run_that_the_program_saw(executor, number):
    body = """
    import threading
    done = os.open("done", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    def work(model):
        while True:
            model()
            os.write(done, b".")
    first, second = make(), make()
    threading.Thread(target=work, args=[first]).start()
    work(second)
    """
    with start_as_from_a_terminal(*FRONT_ENDS["record"]("-o", "r.json"), write_program(body, executor)) as process:
        wait_for(lambda: Path("done").exists() and Path("done").stat().st_size > 2000)
        process.send_signal(number)
        process.communicate()
    (runs, calls), seen = runs_and_calls(report()), Path("done").stat().st_size
    # Each thread may have finished one more run than it has noted.
    assert process.returncode == -number and runs == calls and seen <= runs <= seen + 2


@front_ends
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to opmeter", "to the group"])
def test_the_program_gets_each_signal_once(front_end, send):
    """SIGUSR2 comes last and only through opmeter, so by then a second copy of another would have come."""
    body = """
    make()()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTTIN, signal.SIGRTMIN, signal.SIGUSR2]
    reading, writing = os.pipe2(os.O_NONBLOCK)
    os.set_blocking(reading, True)
    signal.set_wakeup_fd(writing)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    print(0, flush=True)
    while (number := os.read(reading, 1)[0]) != signal.SIGUSR2:
        print(number, flush=True)
    print("end", flush=True)
    """
    with start_as_from_a_terminal(*FRONT_ENDS[front_end](), write_program(body)) as process:
        assert process.stdout.readline() == "0\n"
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTTIN, signal.SIGRTMIN):
            send(process.pid, number)
            assert process.stdout.readline() == f"{number}\n"
        process.send_signal(signal.SIGUSR2)
        assert process.stdout.readline() == "end\n"
        process.communicate()
    assert process.returncode == 0


def test_exit_is_hooked_even_when_it_was_imported_before_the_executor():
    program = Path(write_program("model = make()\nmodel(), model()\n_exit(3)"))
    program.write_text("from os import _exit\n" + program.read_text())
    recorded(sys.executable, program, status=3)
    assert runs_and_calls(report()) == (2, 2) and not report()["notes"]


def test_a_process_that_is_killed_after_a_failed_exec_is_said_to_have_lost_runs():
    body = """
    model = make()
    model()
    try:
        os.execv("/no/such/program", ["x"])
    except FileNotFoundError:
        model()
    os.kill(os.getpid(), signal.SIGKILL)
    """
    recorded(sys.executable, write_program(body), status=-signal.SIGKILL)
    assert "last two seconds may be missing" in report()["notes"][-1]


@pytest.mark.parametrize(
    ("limit", "cause"), [("RLIMIT_FSIZE", "File too large"), ("RLIMIT_NOFILE", "Too many open files")]
)
def test_a_profile_that_cannot_be_saved_gets_an_error_with_the_cause(limit, cause):
    body = f"import resource\nmodel = make()\nresource.setrlimit(resource.{limit}, (0, 0))\nmodel()"
    error = recorded(sys.executable, write_program(body), flags=["-e", "duration"]).stderr
    assert "error: runs are missing" in error and cause in error and "SIGKILL" not in error


def test_a_process_that_outlives_the_command_with_no_session_yet_is_named():
    waiting = 'while [ -d "$OPMETER_RECORDING" ]; do sleep 0.1; done'
    Path("later.sh").write_text(waiting)
    recorded("sh", "-c", f"sh later.sh & {sys.executable} {write_program('make()()')}")
    assert any(note.startswith("`sh later.sh` was still running") for note in report()["notes"])


def test_a_signal_that_was_ignored_stays_ignored():
    program = write_program("make()()\nos.kill(os.getpid(), signal.SIGHUP)\nprint('alive')")
    assert run("nohup", *FRONT_ENDS["record"](), program).stdout == "alive\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_after_sigkill_or_a_crash_the_runs_that_were_saved_are_there_with_a_note(number):
    """How soon they are saved is in the benchmark."""
    body = f"""
    import glob, json, resource
    model = make()
    for _ in range(25):
        model()
    saved = lambda: json.load(open(glob.glob(os.environ["OPMETER_RECORDING"] + "/*.part")[0]))["report"]
    while saved()["runs"]["counted"] < 25:
        time.sleep(0.05)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), {number})
    """
    recorded(sys.executable, write_program(body), status=-number)
    assert runs_and_calls(report()) == (25, 25) and "last two seconds may be missing" in report()["notes"][-1]


def test_a_process_that_outlives_the_command_is_reported_so_far_and_runs_on():
    body = """
    import glob, json
    model = make()
    model()
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.closerange(1, 3)
        model(), model()
        saved = lambda: sum(json.load(open(it))["report"]["runs"]["counted"] for it in glob.glob(pattern))
        pattern = f"{os.environ['OPMETER_RECORDING']}/*-{os.getpid()}.part"
        while saved() < 2:
            time.sleep(0.05)
        os.write(writing, b".")
        while os.path.exists(os.environ["OPMETER_RECORDING"]):
            time.sleep(0.05)
        for _ in range(30):
            model(), time.sleep(0.05)
        open("survived", "w")
    else:
        os.read(reading, 1)
    """
    recorded(sys.executable, write_program(body))
    assert runs_and_calls(report()) == (3, 3) and "still running" in report()["notes"][-1]
    wait_for(Path("survived").exists)
