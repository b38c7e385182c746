//! Tests of the real `perf` and `papi` plugins, and of the peaks, on a real kernel with an emulated PMU. `scripts/guest` runs them.

mod raw;

use opmeter_core::report::{Status, Value};
use opmeter_core::{Config, Profiler, Report};
use opmeter_sdk::entry;
use opmeter_validate::{Check, Counters};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// A test's name, the user and the `perf_event_paranoid` level that it runs under, and its body.
type Test = (&'static str, u32, u8, fn());

const TESTS: [Test; 15] = [
    ("loops_differ_by_exactly_their_lengths_on_both_read_paths", 0, 2, exact_loops),
    ("user_space_reads_are_used_and_stay_right_past_32_bits", 0, 2, user_space),
    ("cycles_are_twice_the_instructions", 0, 2, cycles),
    ("twelve_events_on_seven_counters_are_all_exact", 0, 2, twelve_events),
    ("perf_and_libpapi_agree", 0, 2, papi),
    ("a_worker_that_predates_the_profiler_is_counted", 0, 2, worker),
    ("a_call_that_loses_its_counter_for_a_while_is_scaled_rightly_on_both_read_paths", 0, 2, robbed),
    ("profilers_that_take_turns_each_have_all_counters", 0, 2, turns),
    ("validate_tells_the_true_counters_from_the_dead", 0, 2, validated),
    ("validate_does_the_same_for_an_ordinary_user", 1000, 2, validated),
    ("validate_catches_swapped_counters_and_a_stuck_one", 0, 2, miswired),
    ("an_event_that_the_cpu_lacks_is_unavailable", 0, 2, lacking),
    ("the_peaks_are_those_of_a_cpu_that_takes_two_nanoseconds_for_each_instruction", 0, 2, peaks),
    ("an_ordinary_user_gets_counts_at_paranoid_2", 1000, 2, ordinary_user),
    ("an_ordinary_user_gets_the_remedy_at_paranoid_3", 1000, 3, forbidden),
];

/// Runs `instructions` instructions, plus a constant.
#[inline(never)]
fn spin(instructions: u64) {
    // SAFETY: it only counts a register down.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("2: subs {0}, {0}, #1", "b.ne 2b", inout(reg) instructions / 2 => _);
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) instructions / 2 => _);
    }
}

fn config(metrics: &str) -> Config {
    ["time", "perf", "papi"]
        .iter()
        .fold(Config::new(), |config, name| config.plugin(format!("/libopmeter_plugin_{name}.so")))
        .metrics([metrics])
}

fn caller(metrics: &str, read: &str) -> Config {
    config(metrics).option("perf", "threads", "caller").option("perf", "read", read)
}

#[inline(never)]
fn call(profiler: &Profiler, site: &opmeter_core::Site, length: u64) -> opmeter_core::Result<()> {
    profiler.start(site);
    spin(std::hint::black_box(length));
    profiler.stop()
}

/// A turn of the float loop has 24 multiply-adds of four lanes, and two more instructions. One that reads takes 256 bytes in 14.
fn peaks() {
    let peaks = opmeter_work::peaks(1, opmeter_work::Measuring::IfUnknown).unwrap();
    let is_near = |measured: f64, exact: f64| (0.9..1.001).contains(&(measured / exact));
    assert!(is_near(peaks.gflops, 24.0 * 8.0 / (2.0 * 26.0)), "{peaks:?}");
    assert!(peaks.levels.iter().all(|level| is_near(level.read, 256.0 / (2.0 * 14.0))), "{peaks:?}");
}

/// One row for each length.
fn loops(config: Config, lengths: &[u64]) -> Report {
    let profiler = Profiler::new(config).unwrap();
    let sites: Vec<_> = lengths.iter().map(|length| profiler.site(&length.to_string(), "loop", "cpu0")).collect();
    profiler
        .measure(|| sites.iter().zip(lengths).try_for_each(|(site, &length)| call(&profiler, site, length)))
        .unwrap();
    profiler.report()
}

/// The median, since a call in which the timer ticks takes a longer path through the user-space read.
fn median(value: &Value) -> f64 {
    assert_eq!(value.status, Status::Exact);
    value.median.unwrap().to_f64()
}

fn difference(report: &Report, metric: &str) -> f64 {
    median(&report.rows[1].values[metric]) - median(&report.rows[0].values[metric])
}

fn exact_loops() {
    for config in [config("instructions:u"), caller("instructions:u", "syscall"), caller("instructions:u", "auto")] {
        assert_eq!(difference(&loops(config.runs(21), &[1000, 1_000_000]), "instructions:u"), 999_000.0);
    }
}

fn user_space() {
    let overhead = |read| loops(caller("instructions", read), &[2]).metric("instructions").unwrap().overhead.unwrap();
    assert!(overhead("auto") * 3.0 < overhead("syscall"), "{} against {}", overhead("auto"), overhead("syscall"));
    let long = median(
        &loops(caller("instructions:u", "auto").warmup(0).runs(1), &[4_400_000_000]).rows[0].values["instructions:u"],
    );
    assert!((4.4e9..4.4e9 + 5000.0).contains(&long), "{long}");
}

fn cycles() {
    for config in [config("cycles:u,instructions:u"), caller("instructions:u,cycles:u", "auto")] {
        let report = loops(config.runs(21).derived("ipc", "{instructions:u} / {cycles:u}"), &[1000, 1_000_000]);
        assert_eq!(difference(&report, "cycles:u"), 2.0 * difference(&report, "instructions:u"));
        assert!((report.rows[1].values["ipc"].value.unwrap() - 0.5).abs() < 1e-3);
    }
}

fn twelve_events() {
    // The same event, INST_RETIRED, under twelve names.
    let names: Vec<_> = (0..12).map(|zeros| format!("r{}8:u", "0".repeat(zeros))).collect();
    let report = loops(config(&names.join(",")), &[1000, 1_000_000]);
    assert!(report.configuration["passes"].as_u64() >= Some(2));
    names.iter().for_each(|name| assert_eq!(difference(&report, name), 999_000.0, "{name}"));
}

fn papi() {
    let report = loops(config("PAPI_TOT_INS@perf,PAPI_TOT_INS@papi"), &[1_000_000]);
    let [ours, theirs] =
        ["perf", "papi"].map(|collector| median(&report.rows[0].values[&format!("PAPI_TOT_INS@{collector}")]));
    assert!(ours >= 1e6 && (ours / theirs - 1.0).abs() < 1e-3, "{ours} against {theirs}");
    assert_eq!(report.configuration["passes"], 2);
}

fn worker() {
    let (jobs, queue) = std::sync::mpsc::channel();
    let (reply, done) = std::sync::mpsc::channel();
    std::thread::spawn(move || queue.iter().map(spin).try_for_each(|()| reply.send(())));
    let profiler = Profiler::new(config("instructions:u")).unwrap();
    let site = profiler.site("wait", "wait", "cpu0");
    let run = || {
        profiler.start(&site);
        jobs.send(10_000_000).unwrap();
        done.recv().unwrap();
        profiler.stop()
    };
    profiler.measure(run).unwrap();
    assert!((1e7..1.001e7).contains(&median(&profiler.report().rows[0].values["instructions:u"])));
}

fn robbed() {
    const QUARTER: u64 = 5_000_000;
    for read in ["user", "syscall"] {
        let profiler = Profiler::new(caller("instructions:u", read).strict(true)).unwrap();
        let (site, run) = (profiler.site("robbed", "loop", "cpu0"), profiler.begin_run());
        // The times in the counter's page grow stale meanwhile.
        spin(20 * QUARTER);
        profiler.start(&site);
        spin(QUARTER);
        let rival = raw::take_all_counters();
        spin(QUARTER);
        drop(rival);
        spin(2 * QUARTER);
        profiler.stop().unwrap();
        run.end();
        let value = profiler.report().rows[0].values["instructions:u"].clone();
        // The counter comes back only at the tick after the rival has gone.
        let (share, coverage) = (value.sum.unwrap() as f64 / (4 * QUARTER) as f64, value.coverage.unwrap());
        assert!(
            value.status == Status::Estimated && (share - 1.0).abs() < 0.03 && (0.5..0.76).contains(&coverage),
            "{read}: {value:?}"
        );
    }
}

fn turns() {
    // The first and the last each need all six counters that can count instructions.
    let six = |suffix: &str| Vec::from_iter((0..6).map(|zeros| format!("r{}8{suffix}", "0".repeat(zeros)))).join(",");
    let profilers =
        [six(":u"), "PAPI_TOT_INS@papi".into(), six("")].map(|metrics| Profiler::new(config(&metrics)).unwrap());
    for _ in 0..3 {
        for profiler in &profilers {
            let (site, run) = (profiler.site("loop", "loop", "cpu0"), profiler.begin_run());
            call(profiler, &site, 10_000_000).unwrap();
            run.end();
        }
    }
    for report in profilers.iter().map(Profiler::report) {
        for (name, value) in report.rows[0].values.iter().skip(1) {
            assert!(value.calls == 3 && (1e7..1.01e7).contains(&median(value)), "{name}: {value:?}");
        }
    }
}

/// The events that pass all their checks, and those that do not.
fn validate(config: Config) -> [Vec<String>; 2] {
    let validation = opmeter_validate::validate(config, Counters::Real, &[32 << 10, 2 << 20]).unwrap();
    let (mut right, mut wrong) = (Vec::new(), Vec::new());
    for checks in validation.checks.chunk_by(|a, b| a.event == b.event) {
        if checks.iter().all(Check::holds) { &mut right } else { &mut wrong }.push(checks[0].event.clone());
    }
    [right, wrong]
}

fn validated() {
    let [right, wrong] = validate(config(""));
    let of_papi = ["perf::PAGE-FAULTS@papi", "PAPI_TOT_INS@papi", "PAPI_TOT_CYC@papi"];
    assert_eq!(
        right,
        [&["instructions", "cycles", "page-faults"][..], &of_papi, &["instructions:u, from user space"]].concat()
    );
    // libpapi takes the emulated core for a real Cortex-A57, and opens events that it does not count.
    assert_eq!(wrong, ["PAPI_BR_MSP", "PAPI_L1_DCM", "PAPI_L2_DCM"]);
}

fn miswired() {
    assert_eq!(validate(Config::new().collector(entry!(raw::Swapped))), [vec![], vec!["instructions", "cycles"]]);
    assert_eq!(validate(Config::new().collector(entry!(raw::Stuck))), [["instructions"], ["cycles"]]);
}

fn lacking() {
    let report = loops(config("cache-misses,cycles"), &[1000]);
    assert!(report.metric("cache-misses").unwrap().reason.as_ref().unwrap().contains("no such event"));
    assert!(median(&report.rows[0].values["cycles"]) >= 2000.0);
    let defaults = loops(config(""), &[1000]).metrics.into_iter().map(|metric| metric.name).collect::<Vec<_>>();
    assert_eq!(defaults, ["duration", "cycles", "instructions"]);
}

fn ordinary_user() {
    let report = loops(config("instructions,context-switches"), &[1000, 1_000_000]);
    assert_eq!(difference(&report, "instructions"), 999_000.0);
    assert!(report.notes.iter().any(|note| note.contains("only the user side")));
    assert!(report.metric("context-switches").unwrap().reason.as_ref().unwrap().contains("perf_event_paranoid=1"));
}

fn forbidden() {
    let report = loops(config("instructions,page-faults"), &[1000]);
    assert!(median(&report.rows[0].values["duration"]) > 0.0);
    assert_eq!(report.notes.iter().filter(|note| note.contains("n/a")).count(), 1, "{:?}", report.notes);
    assert!(report.notes[0].contains("perf_event_paranoid is 3") && report.notes[0].contains("sysctl"));
    assert!(report.notes[0].contains("CAP_SYS_ADMIN"));
}

/// The guest's clock advances 2 ns for each instruction, so it counts those of both sides with no counter.
fn instructions(mut pair: impl FnMut()) -> f64 {
    let time = |_| {
        let began = std::time::Instant::now();
        (0..4096).for_each(|_| pair());
        began.elapsed()
    };
    (0..5).map(time).min().unwrap().as_nanos() as f64 / 2.0 / 4096.0
}

fn bench() {
    let ours = |config: Config| {
        let profiler = Profiler::new(config).unwrap();
        let (site, _run) = (profiler.site("empty", "empty", "cpu0"), profiler.begin_run());
        instructions(|| {
            profiler.start(&site);
            profiler.stop().unwrap();
        })
    };
    let alone = Config::new()
        .plugin("/libopmeter_plugin_perf.so")
        .metrics(["cycles:u,instructions:u"])
        .option("perf", "threads", "caller");
    let (alone, with_clock) = (ours(alone), ours(caller("cycles:u,instructions:u", "auto")));
    // SAFETY: the types are those of papi.h.
    let papi = unsafe {
        let library = libloading::Library::new("libpapi.so.7.0").unwrap();
        let call =
            |name: &str, a: isize, b: isize| library.get::<extern "C" fn(isize, isize) -> i32>(name).unwrap()(a, b);
        let (mut set, mut values) = (-1i32, [0i64; 2]);
        assert!(
            call("PAPI_library_init", 7 << 24, 0) > 0 && call("PAPI_create_eventset", &raw mut set as isize, 0) == 0
        );
        [c"PAPI_TOT_CYC", c"PAPI_TOT_INS"]
            .iter()
            .for_each(|name| assert_eq!(call("PAPI_add_named_event", set as isize, name.as_ptr() as isize), 0));
        assert_eq!(call("PAPI_start", set as isize, 0), 0);
        let read = library.get::<extern "C" fn(i32, *mut i64) -> i32>("PAPI_read").unwrap();
        instructions(|| assert_eq!(read(set, values.as_mut_ptr()) | read(set, values.as_mut_ptr()), 0))
    };
    let verdict = if alone <= 365.0 { "met" } else { "MISSED" };
    println!("Two counters from user space: {alone:.0} instructions  target 365  {verdict}");
    println!("The same / two PAPI_read: 1/{:.1} ({papi:.0} instructions)", papi / alone);
    println!("The same with duration too: 1/{:.1} ({with_clock:.0} instructions)", papi / with_clock);
}

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        // It changes a kernel setting, which it must do to no real machine.
        _ if !std::path::Path::new("/opmeter-guest-tests").exists() => panic!("run this through scripts/guest"),
        Some("--bench") => bench(),
        Some(name) => TESTS.iter().find(|test| test.0 == name).unwrap().3(),
        None => {
            let passes = |&&(name, user, paranoid, _): &&Test| {
                std::fs::write("/proc/sys/kernel/perf_event_paranoid", paranoid.to_string()).unwrap();
                let passed = Command::new("/opmeter-guest-tests").arg(name).uid(user).status().unwrap().success();
                println!("test {name} ... {}", if passed { "ok" } else { "FAILED" });
                passed
            };
            let passed = TESTS.iter().filter(passes).count();
            println!("guest: {passed} passed, {} failed", TESTS.len() - passed);
            return u8::from(passed < TESTS.len()).into();
        }
    }
    ExitCode::SUCCESS
}
