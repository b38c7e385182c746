//! The runs that are timed with the hooks off, and what the report says about them.

use crate::support::*;
use opmeter::report::{Number, Report, Status};
use opmeter::{Config, Profiler, ReportExt};
use std::time::{Duration, Instant};

/// Makes a run that sleeps, and gives the nanoseconds inside it and around it.
fn sleeping_run(profiler: &Profiler) -> [f64; 2] {
    let (before, mut inside) = (Instant::now(), Duration::ZERO);
    run(profiler, || {
        let began = Instant::now();
        call(profiler, "sleep", || std::thread::sleep(Duration::from_micros(200)));
        inside = began.elapsed();
    });
    [inside, before.elapsed()].map(|time| time.as_nanos() as f64)
}

fn driven(config: Config) -> (Report, Vec<[f64; 2]>) {
    let (profiler, mut times) = (Profiler::new(config.metrics(["duration"])).unwrap(), Vec::new());
    profiler.drive();
    while profiler.runs_left() > 0 {
        times.push(sleeping_run(&profiler));
    }
    (checked(profiler.report()), times)
}

#[test]
fn a_driven_loop_ends_with_runs_whose_latency_lies_between_the_clocks_inside_and_around_them() {
    let (report, times) = driven(Config::new().warmup(1).runs(5));
    let (total, unprofiled) = (&report.totals["duration"], report.totals["duration"].unprofiled.unwrap());
    assert_eq!((times.len(), total.runs, unprofiled.runs, total.status), (11, 5, 5, Status::Exact));
    let [least, most] = [0, 1].map(|clock| times[6..].iter().map(|run| run[clock]).sum::<f64>());
    assert!((least..=most).contains(&(unprofiled.sum as f64)));
    assert!(report.table().contains("in 5 runs with the hooks off") && !has_note(&report, "sampling"));
}

#[test]
fn a_driven_loop_that_samples_makes_whole_blocks_and_one_of_a_single_run_makes_no_other() {
    let (sampled, times) = driven(Config::new().warmup(0).runs(3).sample(4));
    let total = &sampled.totals["duration"];
    assert_eq!((times.len(), total.runs, total.unprofiled.unwrap().runs), (12, 3, 9));
    let (single, times) = driven(Config::new().warmup(0).runs(1));
    assert_eq!((times.len(), single.totals["duration"].unprofiled), (1, None));
}

#[test]
fn a_run_that_fails_is_in_no_latency_and_a_reset_forgets_the_others() {
    let profiler = Profiler::new(Config::new().metrics(["duration"]).sample(u64::MAX)).unwrap();
    drop(profiler.begin_run());
    sleeping_run(&profiler);
    assert_eq!(profiler.report().totals["duration"].unprofiled.unwrap().runs, 1);
    profiler.reset();
    assert_eq!(profiler.report().totals["duration"].unprofiled, None);
}

#[test]
fn latencies_that_differ_by_over_a_tenth_get_a_note() {
    let (mut report, _) = driven(Config::new().runs(2));
    for (profiled, is_noted) in [(1110, true), (1090, false), (910, false), (890, true)] {
        let total = &mut report.phases[0].totals["duration"];
        total.median = Some(Number::Int(profiled));
        total.unprofiled.as_mut().unwrap().median = Some(Number::Int(1000));
        opmeter_core::mark_estimates(&mut report);
        assert_eq!(has_note(&report, "differ by over 10%"), is_noted, "{profiled}");
    }
}
