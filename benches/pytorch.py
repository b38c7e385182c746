"""Benchmarks under PyTorch, beside its own profiler. `scripts/bench torch` runs them."""

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from timing import SAMPLE, Side, show

import opmeter.torch
from opmeter.torch._runs import compiling

FEW_CALLS, MANY_CALLS = 10_000, 1_000_000
# The time to a table is taken after about so many calls.
CALLS_FOR_A_TABLE = 100_000

Watcher = Callable[[], AbstractContextManager[Any]]


def own_profiler() -> Any:
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True)


def resnet(width: int = 224) -> Side:
    model, images = torchvision.models.resnet18().eval(), torch.randn(1, 3, width, width)
    return lambda: model(images)


def gpt2() -> Side:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    tokens = torch.arange(16).unsqueeze(0)
    return lambda: model(tokens)


def narrow_resnet() -> Side:
    """ResNet-18's modules and operators with two channels each, so that what is added to them is not lost in noise."""
    model = torchvision.models.resnet18().eval()
    for module in model.modules():
        for name, child in module.named_children():
            if isinstance(child, torch.nn.Conv2d):
                setattr(module, name, torch.nn.Conv2d(2, 2, child.kernel_size, child.stride, child.padding, bias=False))
            elif isinstance(child, torch.nn.BatchNorm2d):
                setattr(module, name, torch.nn.BatchNorm2d(2).eval())
    model.fc, images = torch.nn.Linear(2, 2), torch.randn(1, 2, 8, 8)
    return lambda: model(images)


def narrow_gpt2() -> Side:
    """The same for distilgpt2."""
    config = transformers.AutoConfig.from_pretrained("distilbert/distilgpt2", n_embd=12, vocab_size=16)
    model, tokens = transformers.AutoModelForCausalLM.from_config(config).eval(), torch.arange(4).unsqueeze(0)
    return lambda: model(tokens)


def one_operator() -> Side:
    """One call again and again, so that all of either profiler stays in the caches."""

    class Adding(torch.nn.Module):  # type: ignore[misc]
        def forward(self, tensor: Any) -> None:
            for _ in range(500):
                tensor.add(tensor)

    model, tensor = Adding(), torch.ones(4)
    return lambda: model(tensor)


@contextmanager
def empty_callbacks() -> Iterator[None]:
    """What PyTorch itself spends to show a call and its inputs to any profiler. opmeter's hook returns at once."""
    with opmeter.torch.attach(metrics="duration") as profiler, compiling():
        assert profiler._patches
        profiler._patches.undo()
        yield


def calls_in(run: Side) -> int:
    with opmeter.torch.attach(metrics="duration") as profiler:
        run()
    return int(sum(row["calls"] for row in profiler.report().rows))


def median_times(run: Side, watchers: list[Watcher], runs: int, rounds: int) -> list[list[float]]:
    """For each round, the nanoseconds of a run under each watcher. Starting and stopping a watcher are not timed."""
    results = []
    for first in range(rounds):
        medians = [0.0] * len(watchers)
        for at in ((first + step) % len(watchers) for step in range(len(watchers))):
            times = []
            with watchers[at]():
                for _ in range(2 + runs):
                    began = time.perf_counter_ns()
                    run()
                    times.append(time.perf_counter_ns() - began)
            medians[at] = statistics.median(times[2:])
        results.append(medians)
    return results


def bench_cost_of_a_call(name: str, run: Side) -> None:
    watchers: dict[str, Watcher] = {
        "no profiler": nullcontext,
        "torch.profiler": own_profiler,
        "PyTorch's part": empty_callbacks,
        "duration": lambda: opmeter.torch.attach(metrics="duration"),
        "duration and work": lambda: opmeter.torch.attach(metrics="duration,roof"),
        "the default metrics": opmeter.torch.attach,
    }
    calls, rounds = calls_in(run), median_times(run, list(watchers.values()), runs=60, rounds=18)
    added = [statistics.median(times[at] - times[0] for times in rounds) / calls for at in range(len(watchers))]
    for title, ours in list(zip(watchers, added, strict=True))[2:]:
        target = 0.6 if title == "duration" else None
        show(f"{name}, added to a call: {title}", ours / added[1], f"{ours:.0f} against {added[1]:.0f} ns", target)


def bench_whole_model(name: str, run: Side) -> None:
    watchers: dict[str, Watcher] = {
        "no profiler": nullcontext,
        "torch.profiler": own_profiler,
        "duration": lambda: opmeter.torch.attach(metrics="duration"),
        "the default metrics": opmeter.torch.attach,
        f"those with sample = {SAMPLE}": lambda: opmeter.torch.attach(sample=SAMPLE),
    }
    rounds = median_times(run, list(watchers.values()), runs=10, rounds=10)
    plain = f"of {statistics.median(times[0] for times in rounds) / 1e6:.1f} ms"
    for at, title in list(enumerate(watchers))[1:]:
        show(f"{name}: {title}", statistics.median(times[at] / times[0] for times in rounds), plain, None)


def bench_table(name: str, run: Side) -> None:
    runs, seconds = CALLS_FOR_A_TABLE // calls_in(run), []
    tables: list[tuple[Watcher, Callable[[Any], str]]] = [
        (opmeter.torch.attach, lambda profiler: profiler.report().table()),
        (own_profiler, lambda profiler: profiler.key_averages().table()),
    ]
    for watcher, table_of in tables:
        gc.collect()
        with watcher() as profiler:
            for _ in range(runs):
                run()
            began = time.perf_counter()
        assert "aten::" in table_of(profiler)
        seconds.append(time.perf_counter() - began)
    detail = f"{1e3 * seconds[0]:.0f} against {1e3 * seconds[1]:.0f} ms"
    show(f"{name}, last of {CALLS_FOR_A_TABLE:,} calls to a table", seconds[0] / seconds[1], detail, 0.05)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def print_memory(which: str) -> None:
    """It has a process to itself, where no freed memory can hide growth."""
    run = narrow_resnet()
    calls, made = calls_in(run), 0
    with own_profiler() if which == "torch.profiler" else opmeter.torch.attach():
        for goal in (FEW_CALLS, MANY_CALLS):
            while made < goal:
                run()
                made += calls
            print(resident_bytes())


def bench_memory() -> None:
    for which, target in (("opmeter", 1.1), ("torch.profiler", None)):
        printed = subprocess.run([sys.executable, __file__, which], check=True, capture_output=True).stdout
        few, many = map(int, printed.split())
        detail = f"{(many - few) / 2**20:+.1f} MiB on {few / 2**20:.0f}"
        show(f"{which}, memory after {MANY_CALLS:,} and {FEW_CALLS:,} calls", many / few, detail, target)


def main() -> None:
    print(f"PyTorch {torch.__version__}")
    # The first report on a machine measures its peaks, and later ones read them from a file.
    opmeter.torch.profile(resnet(32), runs=1)
    for name, make in (("ResNet-18", resnet), ("distilgpt2", gpt2)):
        bench_whole_model(f"{name} on {torch.get_num_threads()} threads", make())
    torch.set_num_threads(1)
    bench_cost_of_a_call("One operator", one_operator())
    for name, make_narrow in (("Narrow ResNet-18", narrow_resnet), ("Narrow distilgpt2", narrow_gpt2)):
        bench_cost_of_a_call(name, make_narrow())
    for name, make in (("ResNet-18", resnet), ("distilgpt2", gpt2)):
        bench_table(name, make())
    bench_memory()


if __name__ == "__main__":
    with torch.no_grad():
        print_memory(sys.argv[1]) if sys.argv[1:] else main()
