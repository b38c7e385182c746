//! The parsers, on seeded mutations of good input: an error is fine, and a panic is not.
//! `OPMETER_FUZZ_SECONDS` makes each go on for that long.

use crate::support::*;
use opmeter::{Config, DiffOptions, Format, GroupBy, Profiler, Report, ReportExt, View};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const PIECES: &[&str] = &[
    "0",
    "-1",
    "1e308",
    "1e-320",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "0x",
    "null",
    "[]",
    "{}",
    "\"\"",
    "\"",
    "{",
    "}",
    "(",
    ")",
    "[",
    "]",
    ",",
    ":",
    "/",
    "=",
    "@",
    "-",
    "^",
    ".",
    " ",
    "\n",
    "\0",
    "é",
    "矩",
    "sin",
    "max",
    "\"missing\"",
    "\"duration\"",
    "\"none\"",
    "\"Count\"",
];

fn mutate(seeds: &[&str], random: &mut fastrand::Rng) -> String {
    let mut text = seeds[random.usize(..seeds.len())].to_string();
    for _ in 0..random.usize(1..4) {
        let from = text.floor_char_boundary(random.usize(..=text.len()));
        // Often a whole number or word, so that the text still parses and the mutation reaches what comes after.
        let is_edge = |c: char| !c.is_ascii_alphanumeric() && c != '.';
        let number = text[from..].find(|c: char| c.is_ascii_digit()).map(|at| from + at);
        let range = match (random.u8(..3), number) {
            (0 | 1, Some(from)) => from..text[from..].find(is_edge).map_or(text.len(), |at| from + at),
            _ => from..text.floor_char_boundary(from + random.usize(..6)),
        };
        let choices = if random.bool() { 7 } else { PIECES.len() };
        text.replace_range(range, PIECES[random.usize(..choices)]);
    }
    text
}

fn fuzz(seeds: &[&str], cases: u64, target: impl Fn(&str) -> bool) {
    // A hook, because a panic that is caught on the way would still be a fault.
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(|about| (eprintln!("{about}"), PANICKED.store(true, Relaxed)).1));
    let seconds = std::env::var("OPMETER_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (end, mut random, mut accepted) =
        (Instant::now() + Duration::from_secs(seconds), fastrand::Rng::with_seed(seconds), 0);
    let mut texts = (0..).take_while(|&case| case < cases || Instant::now() < end).map(|_| mutate(seeds, &mut random));
    let fault = texts.find(|text| {
        accepted +=
            usize::from(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| target(text))).unwrap_or(false));
        PANICKED.swap(false, Relaxed)
    });
    std::panic::set_hook(usual);
    assert_eq!(fault, None);
    assert!(accepted > 0, "no input got past the parser");
}

#[test]
fn event_names() {
    let seeds = [
        "cycles:u,r01c2",
        "perf::PAGE-FAULTS:u=1:k=0",
        "msr/event=0x00/,software/config=2/u",
        "mem:0x1000/8:w,cs",
        "L1-dcache-load-misses:k@perf",
    ];
    let perf = || Config::new().builtin(false).collector(opmeter::sdk::entry!(opmeter_perf::Perf));
    fuzz(&seeds, 2000, |text| {
        Profiler::new(perf().metrics([text]))
            .map_err(|why| assert!(!why.to_string().contains("panicked"), "{why}"))
            .is_ok()
    });
}

#[test]
fn derived_expressions() {
    let seeds =
        ["1000 * {a1} / {duration}", "sqrt({a1} ^ 2 + 1.5) - (-{gauge})", "max({a1@pmu-a}, 3) / ln(duration + 2)"];
    fuzz(&seeds, 3000, |text| {
        Profiler::new(scripted("").derived("x", text))
            .map(|profiler| (run(&profiler, || work(1)), profiler.report()))
            .is_ok()
    });
}

#[test]
fn configs() {
    fuzz(&[include_str!("../fixtures/v1/config.toml")], 5000, |text| Config::from_toml(text).is_ok());
}

#[test]
fn imported_reports() {
    let mut own = measured(scripted("a1,peak").derived("r", "{a1} / {duration}").keep_calls(3).runs(2), |it| {
        call(it, "a", || call(it, "b", || work(5)))
    });
    let phased = Profiler::new(scripted("a1,b1").keep_calls(4)).unwrap();
    for name in ["p", "q", "q"] {
        let _phase = opmeter::phase(name);
        run(&phased, || call(&phased, "a", || work(5)));
    }
    let mut phased = phased.report();
    let mut function = opmeter::profile_function(scripted(""), &Default::default(), || work(3)).unwrap();
    // The same text on every machine, and so the same cases.
    for report in [&mut own, &mut function, &mut phased] {
        report.configuration.shift_remove("machine");
        report.calls.iter_mut().for_each(|call| (call.thread, call.start) = (1, Some(1000)));
        report.kept_runs.iter_mut().for_each(|run| (run.thread, run.start) = (1, Some(1000)));
    }
    let [a, b, c] = [&own, &function, &phased].map(|report| report.render(Format::Json, &View::new()).unwrap());
    let seeds = [
        &a,
        &b,
        &c,
        include_str!("../fixtures/tvm/collector_hash.json"),
        include_str!("../fixtures/tvm/two_devices_nested.json"),
    ];
    let use_fully = |report: Report| {
        for format in [
            Format::Table,
            Format::Json,
            Format::Csv,
            Format::Html,
            Format::Trace,
            Format::TvmJson,
            Format::TvmCsv,
            Format::TvmTable,
            Format::Markdown,
        ] {
            drop(
                [
                    View::new().width(40),
                    View::new().by(GroupBy::Phase),
                    View::new().phase("q"),
                    View::new().by(GroupBy::Op).exclude("b").sort("duration").subtract_overhead(true),
                ]
                .map(|view| report.render(format, &view)),
            );
        }
        drop(
            [&own, &function, &report]
                .map(|other| other.diff(&report, &DiffOptions::new()).map(|diff| diff.to_string())),
        );
        drop(Report::merge(&[report.clone(), report]).map(|merged| merged.table()));
    };
    fuzz(&seeds, 3000, |text| Report::from_json(text).map(use_fully).is_ok());
}
