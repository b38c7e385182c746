"""The library that `opmeter record` preloads leaves alone every process that has no ggml."""

import os
import re
from pathlib import Path

import pytest
from support import cc, installed, run, wait_for


def test_it_loads_nothing_starts_no_thread_and_opens_no_file():
    probe = ["sh", "-c", "cat /proc/self/maps; grep Threads /proc/self/status; ls /proc/self/fd"]

    def seen_in(output):
        return set(re.findall(r"[^/\s]+\.so\S*|Threads.*|^\d+$", output, re.M))

    assert seen_in(installed("record", *probe).stdout) - seen_in(run(*probe).stdout) == {"opmeter-preload.so"}


def test_the_users_own_preloaded_library_stays():
    Path("own.c").write_text("int getuid(void) { return 4242; }")
    own = cc("own.c", Path("own.so").absolute(), "-shared", "-fPIC")
    assert installed("record", "id", "-ru", env={"LD_PRELOAD": own}).stdout == "4242\n"


def test_a_program_with_address_sanitizer_still_starts():
    Path("checked.c").write_text('#include <stdio.h>\nint main(void) { return puts("ran") < 0; }')
    program = cc("checked.c", Path("checked").absolute(), "-fsanitize=address")
    # The sanitizer's memory map clashes with the address randomisation of some kernels.
    assert installed("record", "setarch", "-R", program, env={"ASAN_OPTIONS": "detect_leaks=0"}).stdout == "ran\n"


@pytest.mark.parametrize("name", ["with space", "with:colon"])
def test_a_temporary_folder_that_the_linker_would_misread_causes_no_complaint(name):
    Path(name).mkdir()
    done = installed(
        "record", "sh", "-c", "env true 2>&1; echo ${LD_PRELOAD:-none}", env={"TMPDIR": Path(name).absolute()}
    )
    assert done.stdout == "none\n"
    assert "no library can be preloaded from TMPDIR" in " ".join(done.stderr.split())


def test_a_process_that_outlives_the_command_can_start_others_with_no_complaint():
    os.mkfifo("go")
    installed(
        "record",
        "sh",
        "-c",
        "(read _ <go; env echo done >next 2>&1; mv next out) >&- 2>&- &",
        env={"TMPDIR": Path.cwd()},
    )
    Path("go").write_text("\n")
    wait_for(Path("out").exists)
    assert Path("out").read_text() == "done\n"
    assert [path.name for path in Path().glob("opmeter-*/*")] == ["opmeter-preload.so"]
