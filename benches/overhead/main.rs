//! The cost of the hooks, each beside its floor or peer. `scripts/bench` runs it.

mod compare;
mod counters;
mod hooks;
mod reports;

use compare::{median, print_ratio};
use opmeter::{Config, FunctionOptions, Profiler};
use std::hint::black_box;
use std::process::Command;

/// One run of this many empty calls.
fn empty_calls(profiler: &Profiler, calls: usize) {
    let (site, run) = (profiler.site("empty", "Empty", "cpu0"), profiler.begin_run());
    for _ in 0..calls {
        black_box(profiler).start(&site);
        black_box(profiler).stop().unwrap();
    }
    run.end();
}

fn duration_alone() -> Config {
    Config::new().metrics(["duration"])
}

/// Runs this program again, and returns what it printed.
fn again(arguments: &[&str]) -> String {
    String::from_utf8(Command::new(std::env::current_exe().unwrap()).args(arguments).output().unwrap().stdout).unwrap()
}

/// About 10 ns of work, each step of which waits for the one before.
#[inline(never)]
fn tiny(seed: &mut u64) {
    (0..5).for_each(|_| *seed = (*seed ^ (*seed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9));
}

#[divan::bench(sample_size = 10_000, sample_count = 100)]
fn tiny_by_divan(bencher: divan::Bencher<'_, '_>) {
    let mut seed = 1;
    bencher.bench_local(|| tiny(black_box(&mut seed)));
}

fn function() {
    let round = |_| {
        let (options, mut seed) = (FunctionOptions::new().number(10_000).repeat(100), 1);
        let report = opmeter::profile_function(duration_alone(), &options, || tiny(black_box(&mut seed))).unwrap();
        let table = again(&["--bench", "tiny_by_divan"]);
        let line = table.lines().find(|line| line.contains("tiny_by_divan")).unwrap();
        // The fastest samples, since the two run one after the other and a busy moment may fall on either.
        let fastest = line.split('│').next().unwrap().split_whitespace().nth_back(1).unwrap();
        [report.rows[0].values["duration"].min.unwrap().to_f64(), fastest.parse().unwrap()]
    };
    let rounds: Vec<[f64; 2]> = (0..15).map(round).collect();
    let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side])));
    let ratio = median(rounds.iter().map(|[ours, theirs]| ours / theirs));
    print_ratio(
        "A tiny function: the greater of ours and divan's / the lesser",
        ratio.max(1.0 / ratio),
        &format!("{ours:.2} / {theirs:.2} ns"),
        Some(1.1),
    );
}

fn memory() {
    let profiler = Profiler::new(duration_alone()).unwrap();
    let sites: Vec<_> = (0..100).map(|at| profiler.site(&at.to_string(), "Empty", "cpu0")).collect();
    let peak_after = |runs: usize| {
        for _ in 0..runs {
            let run = profiler.begin_run();
            sites.iter().for_each(|site| (profiler.start(site), profiler.stop().unwrap()).1);
            run.end();
        }
        black_box(profiler.report());
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    let (early, late) = (peak_after(1000), peak_after(99_000));
    print_ratio(
        "Peak memory after 10 million calls / after 100,000",
        late / early,
        &format!("{late} / {early} KiB"),
        Some(1.05),
    );
}

fn main() {
    match std::env::args().nth(2).as_deref() {
        Some("hooks") => hooks::run(),
        Some("counters") => counters::run(),
        Some("function") => function(),
        Some("tiny_by_divan") => divan::main(),
        Some("memory") => memory(),
        Some("reports") => reports::run(),
        _ => println!("run this through scripts/bench"),
    }
}
