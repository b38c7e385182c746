"""Rows and work are those of llama.cpp's graphs, and the program computes what it would alone."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import gguf
import numpy as np
import pytest
from llama_support import (
    ATTENTION_WEIGHTS,
    BLOCKS,
    FEED_FORWARD_WEIGHTS,
    HEAD_SIZE,
    HEADS,
    HIDDEN,
    OUTPUT_WEIGHTS,
    PREFIX,
    VOCABULARY,
    WEIGHTS,
    WIDTH,
    calls_by_operator,
    model,
    phase,
    products_with_weights,
    program,
    record,
    recorded,
    runs,
    total,
)
from other_models import mamba, t5
from support import cc, checked, installed, need, row, run, tool

VIEWS = {"VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE", "NONE"}


def computed_nodes(*words, file=None, **options):
    """By operator, as the program's own callback sees them with no profiler."""
    lines = run(program(), file or model(), "watch=all", *words, **options).stdout.splitlines()
    nodes = [line.split() for line in lines if line.startswith("node")]
    return Counter(op for _, op, elements in nodes if op not in VIEWS and int(elements))


@pytest.mark.parametrize("words", [["flash=0"], ["flash=1"], ["threads=2"], ["ubatch=32"]], ids=lambda it: it[0])
def test_calls_equal_the_nodes_that_ggml_computes(words):
    data = recorded(*words, "prompt:70", "generate:5")
    assert runs(data) == {"prefill": {"counted": 1}, "decode": {"counted": 5}}
    assert calls_by_operator(data) == computed_nodes(*words, "prompt:70", "generate:5")
    assert calls_by_operator(phase(data, "prefill")) == computed_nodes(*words, "prompt:70")
    assert {row["calls"] for row in phase(data, "decode")["rows"]} == {5}


@pytest.mark.parametrize(("kind", "block_bytes"), [("Q4_0", 18), ("Q8_0", 34), ("F16", 64), ("F32", 128)])
def test_the_work_of_a_decode_step_follows_from_the_models_sizes(kind, block_bytes):
    decode = phase(recorded("generate:1", file=model("--type", kind)), "decode")
    products = products_with_weights(decode)
    assert total(products, "work.flops") == 2 * WEIGHTS
    # A block has 32 weights. Each product also reads one vector of floats, and writes one.
    vectors = BLOCKS * (2 * 2 * WIDTH + 2 * (WIDTH + WIDTH // 2) + 3 * (WIDTH + HIDDEN)) + WIDTH + VOCABULARY
    assert total(products, "work.bytes") == WEIGHTS // 32 * block_bytes + 4 * vectors
    (embedding,) = (row for row in decode["rows"] if row.get("layer") == ["embedding", "token_embd"])
    assert total([embedding], "work.bytes") == WIDTH // 32 * block_bytes + 4 + 4 * WIDTH
    assert decode["totals"]["work.flops"]["status"] == "exact"


def test_the_bytes_of_weights_are_those_in_the_file_for_k_quants_too():
    run(PREFIX / "bin/llama-quantize", model("--type", "F16"), "k.gguf", "Q4_K_M")
    decode = phase(recorded("generate:1", file="k.gguf"), "decode")
    matrices = [it for it in gguf.GGUFReader("k.gguf").tensors if len(it.shape) == 2 and "embd" not in it.name]
    in_file = {it.name.removesuffix(".weight"): (it.tensor_type.name, it.n_bytes) for it in matrices}
    in_rows = {
        ".".join(name for name in row["layer"] if name.startswith("blk") or name == row["layer"][-1]).replace(
            "output.output", "output"
        ): (row["shapes"].split("[")[0].upper(), row["weights"]["bytes"])
        for row in products_with_weights(decode)
    }
    assert in_rows == in_file
    assert {kind for kind, _ in in_file.values()} == {"Q4_K", "Q6_K"}


def test_flash_attention_counts_the_cells_in_use_and_not_the_padding():
    data = recorded("flash=1", "prompt:10", "generate:3")
    prefill, decode = (
        [it for it in phase(data, name)["rows"] if "FLASH" in it["op"]] for name in ("prefill", "decode")
    )
    for_a_pair = BLOCKS * HEADS * 2 * 2 * HEAD_SIZE
    assert total(prefill, "work.flops") == sum(range(1, 11)) * for_a_pair
    assert total(decode, "work.flops") == (11 + 12 + 13) * for_a_pair
    # Each further cell has a key and a value in float16, for half as many heads.
    cell = 2 * 2 * HEAD_SIZE * HEADS // 2
    assert {it["values"]["work.bytes"]["max"] - it["values"]["work.bytes"]["min"] for it in decode} == {2 * cell}
    # The rest is one query, its result, and one row of the mask, which is as long as the padded cache.
    assert {it["values"]["work.bytes"]["min"] for it in decode} == {11 * cell + 2 * 4 * WIDTH + 2 * 256}
    # Its arithmetic may be the limit, and no peak is measured for float16.
    assert {it["values"]["roof"]["status"] for it in decode} == {"missing"}


def test_only_the_chosen_experts_are_counted():
    file = model("--experts", "8")
    data = recorded("prompt:40", "generate:1", file=file)
    assert calls_by_operator(data) == computed_nodes("prompt:40", "generate:1", file=file)
    experts = [row for row in phase(data, "decode")["rows"] if row["op"] == "MUL_MAT_ID"]
    assert total(experts, "work.flops") == 2 * 2 * FEED_FORWARD_WEIGHTS
    assert sum(row["work"]["weight_bytes"] for row in experts) == 2 * FEED_FORWARD_WEIGHTS // 32 * 18
    first_of_prompt = next(row for row in phase(data, "prefill")["rows"] if row["op"] == "MUL_MAT_ID")
    assert first_of_prompt["values"]["work.bytes"]["status"] == "estimated"


def test_layers_are_the_blocks_with_their_attention_and_feed_forward():
    decode = phase(recorded("generate:1"), "decode")
    operations = Counter()
    for product in products_with_weights(decode):
        operations["/".join(product["layer"][:-1])] += total([product], "work.flops")
    parts = {"attention": ATTENTION_WEIGHTS, "feed-forward": FEED_FORWARD_WEIGHTS}
    expected = {f"blk.{block}/{part}": 2 * parts[part] // BLOCKS for block in range(BLOCKS) for part in parts}
    assert operations == {**expected, "output": 2 * OUTPUT_WEIGHTS}
    softmaxes = [row["layer"] for row in decode["rows"] if row["op"] == "SOFT_MAX"]
    assert softmaxes == [[f"blk.{block}", "attention"] for block in range(BLOCKS)]
    assert row(decode, "ffn_up-2")["shapes"] == f"q4_0[{HIDDEN}, {WIDTH}], float32[1, {WIDTH}]"


@pytest.mark.parametrize(
    ("file", "words"),
    [(model, ["flash=1", "prompt:4"]), (t5, ["encode:5"]), (mamba, ["sequences=3", "parallel:3"])],
    ids=["llama", "t5", "mamba"],
)
def test_each_node_is_in_the_block_that_llama_cpp_names_it_after(file, words):
    decode = phase(recorded(*words, "generate:2", file=file()), "decode")
    numbered = {(it["name"], it["op"]): it for it in decode["rows"] if re.search(r"(-|_l)\d+\b", it["name"])}
    assert len(numbered) > 20
    for (name, op), it in numbered.items():
        assert it["layer"][0].endswith("blk." + re.search(r"(?:-|_l)(\d+)\b", name)[1]), (name, op)
    assert [it["name"] for it in decode["rows"] if it["op"] != "CPY" and "layer" not in it] == []
    assert not any(it["layer"][0].startswith("enc.") for it in numbered.values())


def test_an_encoders_results_of_any_length_add_no_rows():
    short, long = (
        phase(recorded(*(word for it in lengths for word in (f"encode:{it}", "generate:1")), file=t5()), "decode")
        for lengths in ([3], range(3, 300, 7))
    )
    assert len(long["rows"]) == len(short["rows"])


@pytest.mark.parametrize("flash", ["flash=0", "flash=1"])
def test_a_growing_cache_and_prompts_of_any_length_add_no_rows(flash):
    short = recorded(flash, "prompt:2", "generate:1")
    long = recorded(flash, *(word for length in range(2, 38) for word in (f"prompt:{length}", "generate:1")))
    for name in ("prefill", "decode"):
        assert len(phase(long, name)["rows"]) == len(phase(short, name)["rows"])
    assert row(phase(long, "prefill"), "ffn_up-0")["shape_range"] == f"q4_0[{HIDDEN}, {WIDTH}], float32[2..37, {WIDTH}]"
    # The cache ends with 738 cells in use, which every build pads to 768.
    assert any("..768" in it.get("shape_range", "") for it in phase(long, "decode")["rows"])


@pytest.mark.parametrize("watch", ["all", "MUL_MAT", "RMS_NORM", "RESHAPE"])
@pytest.mark.parametrize("flags", [[], ["--sample", "2"]], ids=["every run", "sampled"])
def test_the_programs_own_callback_sees_what_it_would_alone(watch, flags):
    decode = phase(recorded(f"watch={watch}", "generate:4", flags=flags), "decode")
    measured = decode["runs"]["counted"]
    assert calls_by_operator(decode) == computed_nodes(f"generate:{measured}")
    # A node that the program looks at cannot be fused, with or without opmeter.
    assert any(row["op"] == "RMS_NORM+MUL" for row in decode["rows"]) == (watch in ("MUL_MAT", "RESHAPE"))


def test_a_callback_that_gives_up_a_graph_still_does():
    calls = calls_by_operator(recorded("stop=SOFT_MAX", "generate:2"))
    assert calls["SOFT_MAX"] == 2


def test_calibration_does_not_ask_the_program_whether_to_abort():
    # `recorded` compares the count with that of the program alone.
    data = recorded("generate:2", "polls")
    # Without a calibration, this note says that the overhead is only opmeter's own.
    assert not any("the overhead shown leaves out" in note for note in data["notes"])


FUSED = "ggml_compute_forward_rms_norm_mul_fused"


def test_ggml_still_fuses_each_normalisation_with_its_scale():
    if FUSED.encode() not in (PREFIX / "lib/libggml-cpu.so").read_bytes():
        pytest.skip("this build fuses nothing on the CPU")
    Path("count.c").write_text(f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        void {FUSED}(void *a, void *b, void *c) {{
          puts("fused");
          ((void (*)(void *, void *, void *))dlsym(RTLD_NEXT, __func__))(a, b, c);
        }}""")
    counting = {"LD_PRELOAD": cc("count.c", Path("count.so").absolute(), "-shared", "-fPIC")}
    done, _ = record(program(), model(), "generate:3", env=counting)
    assert done.stdout.count("fused") == 3 * (2 * BLOCKS + 1)


def test_a_batch_is_generation_when_no_sequence_has_two_tokens():
    data = recorded("sequences=3", "prompt:3", "parallel:3", "generate:2", "invalid", "prompt:5")
    assert runs(data) == {"prefill": {"counted": 2}, "decode": {"counted": 3, "failed": 1}}
    assert {it["phase"]: it["tokens"] for it in data["phases"]} == {"prefill": 8, "decode": 5}
    assert total(products_with_weights(phase(data, "decode")), "work.flops") == 5 * 2 * WEIGHTS


@pytest.mark.parametrize("steps", [("abort", "prompt:5"), ("prompt:1020",)], ids=["aborted", "no room in the cache"])
def test_a_batch_that_llama_cpp_gives_up_has_failed_and_adds_no_calls(steps):
    data = recorded("prompt:10", *steps)
    assert runs(data) == {"prefill": {"counted": 1, "failed": 1}}
    assert phase(data, "prefill")["tokens"] == 10
    assert {it["calls"] for it in data["rows"]} == {1}


def test_runs_that_the_program_declares_as_warm_up_are_left_out():
    data = recorded("warmup:1", "generate:2", "warmup:0", "generate:3")
    assert runs(data) == {"decode": {"counted": 3, "warmup": 2}}


@pytest.mark.parametrize(("sequences", "has_roof"), [(3, True), (4, False)])
def test_a_product_in_q4_0_has_a_roof_with_up_to_three_tokens(sequences, has_roof):
    data = recorded("sequences=4", f"parallel:{sequences}")
    assert ("value" in row(data, "ffn_up-0")["values"].get("roof", {})) == has_roof


def sampled(*prompts, name="r.json"):
    """Of each two prompts, one is measured and the other is timed with the hooks off."""
    steps = [f"prompt:{tokens}" for tokens in prompts]
    done = installed("record", "--sample", "2", "-o", name, "--", program(), model(), *steps)
    return " ".join(done.stderr.split()), phase(checked(Path(name)), "prefill")


def test_unprofiled_runs_are_compared_only_with_runs_of_as_many_tokens():
    text, prefill = sampled(2, 200)
    unprofiled = prefill["totals"]["duration"]["unprofiled"]
    assert {prefill["tokens"], unprofiled["tokens"]} == {2, 200}
    assert f"unprofiled runs had {unprofiled['tokens']} a run, and so are not compared" in text
    assert "times as long" not in text and "latency differ" not in text
    assert "times as long" in sampled(8, 8)[0]


def test_a_phases_share_holds_the_time_of_a_prompt_of_another_length_that_was_left_out():
    done, data = record(program(), model(), "prompt:2", "prompt:200", "generate:2", flags=["--sample", "2"])
    prefill, decode = (phase(data, name)["totals"]["duration"] for name in ("prefill", "decode"))
    prompts = prefill["sum"] + prefill["unprofiled"]["sum"]
    shown = re.search(r"^tiny.gguf +prefill .* ([\d.]+)%", done.stderr, re.M)[1]
    assert float(shown) == pytest.approx(100 * prompts / (prompts + 2 * decode["sum"]), abs=0.06)


def test_a_diff_compares_only_unprofiled_runs_of_as_many_tokens():
    sampled(8, 8, name="short.json")
    sampled(16, 16, name="long.json")
    assert "Unprofiled" in installed("diff", "short.json", "short.json").stdout
    assert "Unprofiled" not in installed("diff", "short.json", "long.json").stdout


def test_a_merge_judges_the_tokens_of_unprofiled_runs_anew():
    # Each has a short and a long prompt on opposite sides, so together the sides are alike.
    _, first = sampled(2, 20, name="first.json")
    other = json.loads(Path("first.json").read_text())
    other["phases"][0]["tokens"] = 22 - first["tokens"]
    other["phases"][0]["totals"]["duration"]["unprofiled"]["tokens"] = first["tokens"]
    Path("second.json").write_text(json.dumps(other))
    for second, differs in [("first.json", True), ("second.json", False)]:
        installed("report", "first.json", second, "-o", "both.json")
        assert ("did_other_work" in checked(Path("both.json"))["totals"]["duration"]["unprofiled"]) == differs


def test_a_table_gives_the_values_of_one_token():
    recorded("prompt:10", "prompt:30", flags=["-e", "work.flops"])

    def operations(*flags):
        table = installed("report", "r.json", "--filter", "ffn_up-0", *flags, env={"COLUMNS": 300}).stdout
        return re.search(r"^ffn_up-0 .* ([\d,]{7,}) ", table, re.M)[1], table

    assert operations()[0] == f"{20 * 2 * WIDTH * HIDDEN:,}"
    of_a_token, table = operations("--per-token")
    assert of_a_token == f"{2 * WIDTH * HIDDEN:,}"
    assert "Values are for one token" in table
    assert "Tokens of tiny.gguf/prefill: 20 a run" in table


def test_merged_reports_add_their_tokens_and_widen_their_ranges():
    for length in (4, 9):
        recorded(f"prompt:{length}")
        os.rename("r.json", f"{length}.json")
    installed("report", "4.json", "9.json", "-o", "both.json")
    prefill = phase(checked(Path("both.json")), "prefill")
    assert prefill["tokens"] == 13
    assert row(prefill, "ffn_up-0")["shape_range"].endswith(f"float32[4..9, {WIDTH}]")
    assert "a run had 4 tokens before, and has 9 now" in installed("diff", "4.json", "9.json").stderr


@pytest.mark.parametrize(("second", "status"), [("prompt:4", "exact"), ("prompt:9", "estimated")])
def test_passes_that_saw_prompts_of_different_lengths_give_estimates(second, status):
    data = recorded("prompt:4", second, flags=["-e", "tensors.bytes-in,tensors.nans"])
    assert row(data, "ffn_up-0")["values"]["tensors.bytes-in"]["status"] == status


def test_warm_up_sampling_and_passes_go_by_phase():
    data = recorded("prompt:4", "generate:22", flags=["--warmup", "2", "--sample", "5"])
    assert runs(data) == {"prefill": {"warmup": 1}, "decode": {"warmup": 2, "counted": 4, "unsampled": 16}}
    assert phase(data, "decode")["totals"]["duration"]["unprofiled"]["runs"] == 16
    assert phase(data, "decode")["tokens"] == 4


def test_the_tensors_collector_sees_true_sizes_and_values():
    Path("dump.toml").write_text('[collectors.tensors]\ndump = "dumped"\n')
    flags = ["--config", "dump.toml", "-e", "tensors.bytes-in,tensors.nans"]
    data = recorded("generate:4", flags=flags)
    values = row(data, "ffn_up-0")["values"]
    assert values["tensors.bytes-in"]["mean"] == HIDDEN * WIDTH // 32 * 18 + 4 * WIDTH
    assert (values["tensors.bytes-in"]["runs"], values["tensors.nans"]["runs"], values["tensors.nans"]["sum"]) == (
        2,
        2,
        0,
    )
    (call,) = (it for it in json.loads(Path("dumped/index.json").read_text()) if it["name"] == "ffn_up-0")
    vector, product = (np.load(f"dumped/{tensor['file']}") for tensor in (call["inputs"][1], call["outputs"][0]))
    (weights,) = (it for it in gguf.GGUFReader(model()).tensors if it.name == "blk.0.ffn_up.weight")
    np.testing.assert_allclose(product, vector @ gguf.dequantize(weights.data, weights.tensor_type).T, atol=0.05)


def test_counters_are_read_only_when_named():
    def collectors(*flags):
        return {metric["collector"] for metric in recorded("generate:1", flags=flags)["metrics"]}

    assert "perf" not in collectors()
    assert "perf" in collectors("-e", "task-clock")


@pytest.mark.skipif(
    len(os.sched_getaffinity(0)) < 2, reason="on one CPU, the calling thread may do nearly all the work"
)
def test_counters_see_the_worker_threads(c_plugin):
    # The plugin reads the CPU time of the calling thread. The first run starts the other thread.
    flags = ["--plugin", c_plugin, "-e", "task-clock,thread-cpu-time", "--warmup", "1"]
    products = products_with_weights(recorded("threads=2", *["prompt:31"] * 4, flags=flags))
    # The two are equal if the other thread is missed, and near twice as much on an idle machine.
    assert total(products, "task-clock") > 1.05 * total(products, "thread-cpu-time")


def test_collectors_in_c_and_python_add_their_metrics(c_plugin):
    Path("mine.py").write_text(
        "import itertools, opmeter\nticks = opmeter.counter('ticks', itertools.count().__next__)\n"
    )
    data = recorded("generate:3", flags=["--plugin", c_plugin, "--plugin", "mine.py"])
    assert {row["values"]["ticks"]["sum"] for row in data["rows"]} == {3}
    assert len({metric["collector"] for metric in data["metrics"]} - {"time", "work", "derived"}) == 2


def test_simulated_instructions_follow_the_size_of_a_product():
    tool("valgrind")
    _, data = record(program(), model("--blocks", "1"), "generate:1", flags=["--simulate"])
    up, key = (next(it for it in data["rows"] if it["layer"][-1] == name) for name in ("ffn_up", "attn_k"))
    # One has six times the rows, and both have the cost of a call.
    assert 4 < total([up], "sim.instructions") / total([key], "sim.instructions") < 6.1


def test_a_node_on_a_gpu_is_labelled_with_its_device_and_has_no_roof():
    if not (PREFIX / "lib/libggml-vulkan.so").exists():
        pytest.skip("this build has no Vulkan back end")
    vulkan = Path(need(os.environ.get("OPMETER_TEST_VULKAN"), "Mesa's software adapter"))
    env = {"VK_ICD_FILENAMES": next(vulkan.glob("share/vulkan/icd.d/lvp*")), "GGML_VK_VISIBLE_DEVICES": 0}
    file = model("--blocks", "1")
    _, data = record(program(), file, "gpu=99", "generate:3", flags=["--runs", "2"], env=env)
    decode = phase(data, "decode")
    assert {row["device"] for row in products_with_weights(decode)} == {"vulkan0"}
    assert {row["values"]["roof"]["status"] for row in products_with_weights(decode)} == {"missing"}
    assert row(decode, "ffn_up-0")["layer"] == ["blk.0", "feed-forward", "ffn_up"]
    assert calls_by_operator(decode) == computed_nodes("gpu=99", "generate:2", file=file, env=env)
    assert any("calls on vulkan0 were fenced" in note for note in data["notes"])
    # Nothing waits for the device in the run that is not measured.
    assert "unprofiled" not in decode["totals"]["duration"]
