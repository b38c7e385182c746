"""llama.cpp's own programs, and llama-cpp-python, under `opmeter record`."""

import json
import os
import shutil
import signal
import socket
import urllib.request
from pathlib import Path

import pytest
from llama_support import (
    BLOCKS,
    LINKING,
    PREFIX,
    PYTHON,
    WEIGHTS,
    model,
    phase,
    products_with_weights,
    program,
    record,
    runs,
    stock,
    total,
)
from other_models import t5
from support import (
    BUILD,
    INSTALLED,
    ROOT,
    blocks,
    cc,
    checked,
    counted_runs,
    installed,
    module,
    row,
    run,
    start_as_from_a_terminal,
    wait_for,
)

# Newer builds have a `llama-cli` that only chats, and the old one under this name.
COMPLETION = stock("llama-completion" if stock("llama-completion").exists() else "llama-cli")


def bench(*flags):
    return [stock("llama-bench"), "-m", model(), "-t", "1", *flags]


def test_llama_bench_has_its_repetitions_counted_and_its_warm_up_left_out():
    done, data = record(*bench("-p", "24", "-b", "16", "-n", "5", "-r", "3", "-o", "json"))
    assert runs(data) == {"prefill": {"counted": 6, "warmup": 2}, "decode": {"counted": 15, "warmup": 1}}
    assert {it["phase"]: it["tokens"] for it in data["phases"]} == {"prefill": 72, "decode": 15}
    for test, name in zip(json.loads(done.stdout), ("prefill", "decode"), strict=True):
        assert 0 < phase(data, name)["totals"]["duration"]["sum"] < sum(test["samples_ns"])


def test_a_copy_of_llama_bench_under_another_name_has_its_warm_up_left_out():
    copy = shutil.copy(stock("llama-bench"), Path("other").absolute())
    _, data = record(copy, *bench("-p", "0", "-n", "5", "-r", "2")[1:], env={"LD_LIBRARY_PATH": PREFIX / "lib"})
    assert runs(data) == {"decode": {"counted": 10, "warmup": 1}}


def test_the_trial_runs_of_an_encoder_and_its_decoder_are_left_out():
    _, data = record(
        COMPLETION, "-m", t5(), "-t", "1", "-p", "b c d", "-n", "6", "--ignore-eos", "-no-cnv", errors="replace"
    )
    assert runs(data) == {"prefill": {"counted": 1, "warmup": 1}, "decode": {"counted": 6, "warmup": 1}}


def test_llama_bench_with_no_warm_up_loses_no_run():
    if "--no-warmup" not in run(stock("llama-bench"), "--help").stdout:
        pytest.skip("this build always warms up")
    _, data = record(*bench("-p", "0", "-n", "5", "-r", "2", "--no-warmup"))
    assert runs(data) == {"decode": {"counted": 10}}


def test_the_prompt_that_fills_llama_benchs_cache_is_no_warm_up():
    _, data = record(*bench("-p", "0", "-n", "5", "-r", "1", "--n-depth", "12"))
    assert runs(data) == {"prefill": {"counted": 1}, "decode": {"counted": 5, "warmup": 1}}
    assert phase(data, "prefill")["tokens"] == 12


def test_llama_batched_bench_has_its_first_run_left_out():
    sizes = ["-c", "512", "-npp", "8", "-ntg", "3", "-npl", "2"]
    _, data = record(stock("llama-batched-bench"), "-m", model(), "-t", "1", *sizes)
    assert runs(data) == {"prefill": {"counted": 1, "warmup": 1}, "decode": {"counted": 3}}
    assert {it["phase"]: it["tokens"] for it in data["phases"]} == {"prefill": 16, "decode": 6}


def test_each_number_of_threads_is_a_model_of_its_own():
    _, data = record(*bench("-t", "2", "-p", "0", "-n", "3", "-r", "1"))
    assert counted_runs(data) == {"tiny.gguf/decode": 3, "tiny.gguf #2/decode": 3}
    assert any("`tiny.gguf #2` is" in note and "threads=2" in note for note in data["notes"])


def test_decode_is_held_against_the_memorys_bandwidth():
    done, data = record(*bench("-p", "0", "-n", "30", "-r", "1"))
    decode, (peaks,) = phase(data, "decode"), data["peaks"]
    rate = decode["totals"]["work.bytes"]["sum"] / decode["totals"]["duration"]["sum"]
    assert f"{100 * rate / peaks['levels'][-1]['read']:.0f}% of the" in " ".join(done.stderr.split())
    assert all(it["values"]["roof"]["value"] > 0 for it in products_with_weights(decode))


def finding_for(data, name, nanoseconds):
    """The finding of the first row with this name, had it been alone in its run and taken this long."""
    (part,) = data["phases"]
    changed = row(part, name)
    each = dict.fromkeys(("min", "max", "mean", "median", "p99"), nanoseconds)
    changed["values"]["duration"] |= {**each, "sum": nanoseconds, "self": nanoseconds, "overhead": 0}
    part["totals"]["duration"] |= {"sum": nanoseconds, "unattributed": 0, "overhead": 0}
    part["rows"], part["cpu_wait"] = [changed], 0
    Path("changed.json").write_text(json.dumps(data))
    return json.loads(installed("explain", "changed.json", "--format", "json").stdout)["findings"][0]


@pytest.mark.parametrize(("share", "kind"), [(0.9, "memory-bound"), (0.4, "below-roof")])
def test_a_quantised_product_is_memory_bound_only_near_that_bandwidth(share, kind):
    _, data = record(program(), model(), "generate:1")
    # On a machine with no caches, whose memory takes a millisecond for this product.
    product = row(data["phases"][0], "result_output")
    product["work"]["floor"] = {"memory": 1e6, "level": "memory"}
    rate = product["values"]["work.bytes"]["mean"] / 1e6
    data["peaks"][0]["levels"] = [{"name": "memory", "read": rate, "read_write": rate}]
    finding = finding_for(data, "result_output", round(1e6 / share))
    assert (finding["kind"], f"{100 * share:.0f}% of the" in finding["text"]) == (kind, True)


def test_attention_in_float16_that_is_far_under_the_float32_peak_is_named():
    _, data = record(program(), model(), "prompt:30")
    scores = next(it for it in data["rows"] if it["op"] == "MUL_MAT" and it["shapes"].startswith("float16"))
    finding = finding_for(data, scores["name"], 10**9)
    assert (finding["kind"], "flash attention" in finding["text"]) == ("below-roof", True)


@pytest.mark.parametrize("threads", ["1", "2"])
def test_generated_text_is_identical(threads):
    command = [COMPLETION, "-m", model(), "-t", threads, "-p", "b c d", "-n", "20", "--seed", "1", "-no-cnv"]
    command += ["--ignore-eos", "--top-k", "5"]
    done, data = record(*command)
    assert done.stdout == run(*command).stdout
    assert len(done.stdout.split()) > 20
    # The last token is never fed back.
    assert runs(data) == {"prefill": {"counted": 1, "warmup": 1}, "decode": {"counted": 19}}
    assert phase(data, "prefill")["tokens"] == 4


def with_a_context_shift():
    """The decode phase of a generation that outgrows its quantised cache."""
    usage = run(COMPLETION, "--help").stdout
    flags = ["-ctk", "q8_0", "-ctv", "q8_0", "-fa", *(["on"] if "on|off" in usage else [])]
    flags += ["--context-shift"] if "--context-shift" in usage else []
    command = [COMPLETION, "-m", model(), "-t", "1", "-p", "b c", "-n", "300", "-c", "256", "--ignore-eos", "-no-cnv"]
    return phase(record(*command, *flags, errors="replace")[1], "decode")


def test_a_context_shift_has_rows_of_its_own():
    rows = with_a_context_shift()["rows"]
    calls = {(it["name"].startswith("cache-update."), it["calls"]) for it in rows}
    assert calls == {(False, 299), (True, 1)}


def test_a_copy_into_a_narrower_type_reads_all_of_its_source():
    # A shift unpacks each block's keys to float32 and packs them again: 256 cells of 128, at 34 bytes for each 32.
    copies = [it for it in with_a_context_shift()["rows"] if it["op"] == "CPY" and it["calls"] == 1]
    keys = 256 * 128
    assert [total([it], "work.bytes") for it in copies] == 2 * BLOCKS * [4 * keys + 34 * keys // 32]


def test_llama_cli_is_followed_from_thread_to_thread():
    command = [stock("llama-cli"), "-m", model(), "-t", "1", "-p", "b c d", "-n", "8", "--ignore-eos", "--single-turn"]
    _, data = record(*command, "--top-k", "5", input="")
    assert counted_runs(data) == {"tiny.gguf/prefill": 1, "tiny.gguf/decode": 7}


def test_llama_server_counts_the_tokens_that_it_reports():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = [stock("llama-server"), "-m", model(), "-t", "1", "--host", "127.0.0.1", "--port", port, "-np", "2"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        try:
            return json.load(direct.open(f"http://127.0.0.1:{port}/{path}", body and json.dumps(body).encode(), 120))
        except OSError:
            return None

    with start_as_from_a_terminal(INSTALLED, "record", "-o", "r.json", "--", *server, "--log-disable") as process:
        wait_for(lambda: ask("health"))
        options = {"n_predict": 6, "ignore_eos": True, "top_k": 5, "cache_prompt": False}
        answers = [ask("completion", {"prompt": prompt, **options}) for prompt in ("b c d", "e f g h i")]
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=120)
    data = checked(Path("r.json"))
    assert phase(data, "prefill")["tokens"] == sum(answer["timings"]["prompt_n"] for answer in answers)
    assert phase(data, "decode")["tokens"] == sum(answer["timings"]["predicted_n"] - 1 for answer in answers)


SCRIPT = """
import llama_cpp, os, sys
llm = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, seed=1, verbose=False)
answer = llm("b c d", max_tokens=9, top_k=5)
print(answer["choices"][0]["text"], answer["usage"], flush=True)
"""


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_llama_cpp_python_has_phases_and_the_same_text(ending):
    command = [PYTHON, "-c", SCRIPT + ending, model()]
    done, data = record(*command)
    assert done.stdout == run(*command).stdout
    assert counted_runs(data) == {"tiny.gguf/prefill": 1, "tiny.gguf/decode": 8}
    assert total(products_with_weights(phase(data, "decode")), "work.flops") == 8 * 2 * WEIGHTS


def test_a_script_names_a_phase_of_its_own():
    script = SCRIPT + "import opmeter\nwith opmeter.phase('again'): llm('e f', max_tokens=3, top_k=5)"
    _, data = record(PYTHON, "-c", script, model())
    assert counted_runs(data) == {"tiny.gguf/prefill": 1, "tiny.gguf/decode": 8, "tiny.gguf/again": 3}


def test_each_token_is_a_span_of_the_trace():
    installed("record", "-o", "r.trace.json", "--", program(), model(), "prompt:4", "generate:3")
    spans = json.loads(Path("r.trace.json").read_text())["traceEvents"]
    assert [it["args"]["phase"] for it in spans if it.get("cat") == "run"] == ["prefill", *3 * ["decode"]]


def test_a_build_that_leaves_the_cpus_avx2_unused_is_noted():
    done, data = record(COMPLETION, "-m", model(), "-t", "1", "-p", "b", "-n", "2", "-no-cnv", errors="replace")
    (features,) = (line for line in done.stderr.splitlines() if "system_info:" in line)
    is_unused = "avx2" in Path("/proc/cpuinfo").read_text().split() and "AVX2 = 1" not in features
    assert any("built without AVX2" in note for note in data["notes"]) == is_unused


def test_two_copies_of_ggml_in_a_process_each_get_their_own_calls():
    # This copy is not the build that llama-cpp-python has, and its names differ so that the linker keeps the two apart.
    Path("other").mkdir()
    for library in [*PREFIX.glob("lib/libggml-base.so*"), *PREFIX.glob("lib/libggml-cpu.so*")]:
        code = library.read_bytes().replace(b"libggml-", b"libGGML-")
        Path("other", library.name.replace("ggml", "GGML")).write_bytes(code)
    Path("sum.c").write_text("""
        #include <ggml-backend.h>
        #include <ggml-cpu.h>
        float doubled(float x) {
          ggml_backend_t cpu = ggml_backend_cpu_init();
          ggml_backend_sched_t scheduler = ggml_backend_sched_new(&cpu, 0, 1, 64, false, false);
          struct ggml_context *arena = ggml_init((struct ggml_init_params){1 << 20, 0, true});
          struct ggml_tensor *in = ggml_new_tensor_1d(arena, GGML_TYPE_F32, 1), *out = ggml_add(arena, in, in);
          struct ggml_cgraph *graph = ggml_new_graph_custom(arena, 64, false);
          ggml_build_forward_expand(graph, out);
          ggml_backend_sched_alloc_graph(scheduler, graph);
          ggml_backend_tensor_set(in, &x, 0, 4);
          ggml_backend_sched_graph_compute(scheduler, graph);
          ggml_backend_tensor_get(out, &x, 0, 4);
          return x;
        }""")
    cc("sum.c", "sum.so", "-shared", "-fPIC", *LINKING, "-Lother", "-Wl,-rpath,other", "-lGGML-cpu", "-lGGML-base")
    use = "from ctypes import *; f = CDLL('./sum.so').doubled; f.restype = c_float; print(f(c_float(21)))"
    done, data = record(PYTHON, "-c", f"{SCRIPT}{use}\nllm('e f', max_tokens=2)", model())
    assert done.stdout.endswith("42.0\n")
    assert counted_runs(data) == {"tiny.gguf/prefill": 2, "tiny.gguf/decode": 9, "ggml/": 1}
    assert [it["op"] for it in phase(data, "")["rows"]] == ["ADD"]


def test_a_build_whose_layout_fails_the_check_runs_on_with_a_message():
    # It makes the tensors of the start-up check with other sizes than were asked for.
    Path("odd.c").write_text("""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        typedef void *Make(void *, int, long, long, long, long);
        void *ggml_new_tensor_4d(void *arena, int type, long a, long b, long c, long d) {
          return ((Make *)dlsym(RTLD_NEXT, __func__))(arena, type, a, b, c, d == 11 ? 1 : d);
        }
        int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph) {
          return ((int (*)(void *, void *))dlsym(RTLD_NEXT, __func__))(scheduler, graph);
        }""")
    odd = {"LD_PRELOAD": cc("odd.c", Path("odd.so").absolute(), "-shared", "-fPIC")}
    done = installed("record", "--", program(), model(), "generate:2", env=odd)
    assert done.stdout == run(program(), model(), "generate:2").stdout
    assert "was not profiled, because it keeps a tensor's sizes in an unknown way" in " ".join(done.stderr.split())
    assert "2 unseen" in done.stderr


def test_a_statically_linked_build_runs_on_with_a_message():
    # conda-forge has no static build, so this has ggml's library inside it as data.
    Path("static.c").write_text(f"""
        #include <stdio.h>
        __asm__(".section .rodata\\n.incbin \\"{PREFIX}/lib/libggml-base.so\\"\\n.text");
        int main(void) {{ return puts("ran") < 0; }}""")
    done = installed("record", "--", cc("static.c", Path("static").absolute(), "-s"))
    assert done.stdout == "ran\n"
    assert "static was not profiled, because its ggml is linked statically" in " ".join(done.stderr.split())


def test_a_program_that_lost_the_preloaded_library_is_named():
    # It waits for longer than opmeter takes to look at it.
    done = installed("record", "env", "-u", "LD_PRELOAD", *bench("-p", "0", "-n", "1", "--delay", "3"))
    assert "llama-bench was not profiled: it was started without the LD_PRELOAD" in " ".join(done.stderr.split())


def test_a_program_that_asks_for_a_function_gets_the_true_answer():
    ask = "import ctypes; print(hasattr(ctypes.CDLL(None), 'llama_decode'))"
    assert installed("record", PYTHON, "-c", ask).stdout == "False\n"


def test_run_sends_a_gguf_file_to_record():
    assert "use `opmeter record -- llama-bench -m" in " ".join(installed("run", model(), status=1).stderr.split())


def test_the_binary_that_cargo_builds_needs_its_library_beside_it():
    command = ["record", "-o", "r.json", "--", program(), model(), "generate:2"]
    run(BUILD / "opmeter", *command)
    assert runs(checked(Path("r.json"))) == {"decode": {"counted": 2}}
    done = run(shutil.copy(BUILD / "opmeter", Path.cwd()), *command)
    assert done.stdout.count("batch 0") == 2
    assert "cannot load libopmeter.so" in " ".join(done.stderr.split())


def test_a_scripts_numbered_reports_leave_llama_cpp_out():
    done = module("-c", f"import os; os.system('{program()} {model()} generate:1')", status=1)
    assert "for PyTorch and llama.cpp, use `opmeter record" in " ".join(done.stderr.split())


def test_the_examples_of_the_guide_run():
    shutil.copytree(ROOT / "examples", "examples")
    page = ROOT / "docs/llama.md"
    Path("bin").mkdir()
    # The guide's `python` has llama-cpp-python, and the `gguf` package only for its first example.
    Path("bin/python").write_text(
        f'#!/bin/sh\ncase $1 in *gguf.py) exec {INSTALLED.parent}/python "$@";; esac\nexec {PYTHON} "$@"\n'
    )
    Path("bin/python").chmod(0o755)
    Path("bin/llama-completion").symlink_to(COMPLETION)
    Path("chat.py").write_text("".join(blocks(page, "python")))
    path = f"{Path('bin').absolute()}:{INSTALLED.parent}:{PREFIX}/bin:{os.environ['PATH']}"
    done = run("bash", "-ec", "".join(blocks(page, "sh")), env={"PATH": path})
    assert "blk.*/feed-forward/ffn_up " in done.stdout and "blk.0/attention " in done.stdout
    assert {it["phase"] for it in checked(Path("r.json"))["phases"]} == {"prefill", "decode"}
    assert done.stderr.count("Tokens of model.gguf/decode") == "".join(blocks(page, "sh")).count("opmeter record")
