//! What becomes of each run, and when passes and sampling make values estimates.

use crate::support::*;
use opmeter::report::{Number, Report, Status};
use opmeter::sdk::{DType, Role, Tensor};
use opmeter::{Profiler, ReportExt};
use opmeter_core::executor::{EmptyRun, Executor};
use opmeter_core::{Outcome, SiteInfo};

/// Counted, warm-up, unsampled, failed and unseen.
fn account(report: &Report) -> [u64; 5] {
    let runs = report.runs.unwrap();
    [runs.counted, runs.warmup, runs.unsampled, runs.failed, runs.unseen]
}

fn nodes(profiler: &Profiler, count: usize) {
    for node in 0..count {
        call(profiler, &format!("{count}.{node}"), || work(1));
    }
}

#[test]
fn each_run_is_counted_or_has_its_reason() {
    let profiler = Profiler::new(scripted("").warmup(2).sample(5)).unwrap();
    drop(profiler.begin_run());
    for _ in 0..22 {
        run(&profiler, || nodes(&profiler, 1));
    }
    profiler.set_enabled(false);
    run(&profiler, || run(&profiler, || nodes(&profiler, 1)));
    profiler.set_enabled(true);
    let report = checked(profiler.report());
    assert_eq!((account(&report), report.rows[0].calls), ([4, 2, 16, 1, 1], 4));
    assert!(report.table().contains("Runs: 4 counted, 2 warm-up, 16 unsampled, 1 failed, 1 unseen"));
    assert!(report.totals["duration"].status == Status::Estimated && has_note(&report, "sampling"));
    profiler.reset();
    assert_eq!(account(&profiler.report()), [0; 5]);
}

#[test]
fn a_run_that_its_thread_leaves_open_has_failed() {
    let profiler = Profiler::new(scripted("")).unwrap();
    let leave_open = || {
        std::mem::forget(profiler.begin_run());
        nodes(&profiler, 1);
    };
    std::thread::scope(|scope| scope.spawn(leave_open).join().unwrap());
    assert_eq!(account(&checked(profiler.report())), [0, 0, 0, 1, 0]);
}

#[test]
fn a_run_that_is_left_out_reads_no_collector_and_makes_no_row() {
    let config = scripted("gauge").sample(u64::MAX);
    READ_COST.set(1);
    let (profiler, before) = (Profiler::new(config).unwrap(), NOW.get());
    run(&profiler, || {
        profiler.start_unnamed();
        call(&profiler, "inner", || ());
        profiler.stop_as(|| unreachable!()).unwrap();
        assert!(profiler.stop().is_err());
    });
    assert_eq!((NOW.get(), account(&profiler.report()), profiler.report().rows.len()), (before, [0, 0, 1, 0, 0], 0));
}

#[test]
fn sampling_does_not_keep_meeting_one_step_of_a_program_that_repeats() {
    let mut config = scripted("").sample(4);
    config.settings().sample_seed = Some(1);
    let profiler = Profiler::new(config).unwrap();
    for step in 0..4000 {
        run(&profiler, || call(&profiler, &(step % 4).to_string(), || ()));
    }
    let report = profiler.report();
    assert!(report.rows.len() == 4 && report.rows.iter().all(|row| (200..300).contains(&row.calls)));
}

#[test]
fn a_loop_that_opmeter_drives_is_not_sampled() {
    assert_eq!(account(&measured(scripted("").sample(100).runs(3), |_| ())), [3, 2, 0, 0, 0]);
}

#[test]
fn two_named_models_in_turn_give_two_identical_counters_equal_and_exact_totals() {
    let profiler = Profiler::new(scripted("a1,b1")).unwrap();
    for (model, count) in [("small", 1), ("large", 20)].into_iter().cycle().take(102) {
        let run = profiler.begin_run_of(model);
        nodes(&profiler, count);
        run.end();
    }
    let report = checked(profiler.report());
    for (totals, expected) in
        [(&report.phases[0].totals, 1.0), (&report.phases[1].totals, 20.0), (&report.totals, 10.5)]
    {
        for metric in &report.metrics {
            let total = &totals[&metric.name];
            assert_eq!((total.figure(metric), total.status), (Some(expected), Status::Exact));
        }
    }
}

#[test]
fn two_models_in_turn_that_are_not_named_give_a_right_total_or_an_estimate() {
    let profiler = Profiler::new(scripted("a1,b1")).unwrap();
    let (mut all_nodes, mut estimates) = (0, 0);
    for (runs, count) in (1..=100).zip([1, 20].into_iter().cycle()) {
        run(&profiler, || nodes(&profiler, count));
        all_nodes += count;
        let report = profiler.report();
        for metric in &report.metrics {
            let total = &report.totals[&metric.name];
            estimates += usize::from(total.status == Status::Estimated);
            assert!(total.status != Status::Exact || total.figure(metric) == Some(all_nodes as f64 / runs as f64));
        }
    }
    assert!(estimates > 0 && has_note(&profiler.report(), "same mix of work"));
}

#[test]
fn a_program_that_repeats_itself_meets_every_pass_at_every_step() {
    for (metrics, period) in [("a1,b1", 2), ("a1,b1", 4), ("a1,a2,a3,b1", 3)] {
        let profiler = Profiler::new(scripted(metrics)).unwrap();
        let site = profiler.site("x", "Op", "cpu0");
        for step in 0..12 * period {
            run(&profiler, || {
                profiler.start_with(&site, &[Tensor::new(Role::Input, DType::F32, &[step % period])]);
                profiler.stop().unwrap();
            });
        }
        assert!(
            profiler.report().rows.iter().flat_map(|row| row.values.values()).all(|value| value.calls > 0),
            "{metrics}"
        );
    }
}

#[test]
fn calls_outside_runs_are_exact_sums_alone_and_estimates_beside_runs() {
    let profiler = Profiler::new(scripted("")).unwrap();
    nodes(&profiler, 2);
    let total = |report: &Report| (report.totals["duration"].sum, report.totals["duration"].status);
    assert_eq!(total(&checked(profiler.report())), (Some(2), Status::Exact));
    let run = profiler.begin_run_of("model");
    nodes(&profiler, 1);
    run.end();
    let report = checked(profiler.report());
    assert_eq!(
        (total(&report), report.phases[1].totals["duration"].status),
        ((Some(3), Status::Estimated), Status::Exact)
    );
}

#[test]
fn switching_off_inside_a_run_makes_its_values_estimates() {
    let report = one_run(scripted(""), |profiler| {
        nodes(profiler, 1);
        profiler.set_enabled(false);
        nodes(profiler, 1);
        profiler.set_enabled(true);
    });
    assert!(value(&report, "1.0", "duration").status == Status::Estimated && has_note(&report, "switched off"));
}

#[test]
fn a_token_ends_its_own_run_and_no_later_one() {
    let profiler = Profiler::new(scripted("")).unwrap();
    let (outer, inner) = (profiler.open_run("first"), profiler.open_run("first"));
    profiler.close_run(outer, Outcome::Completed);
    let later = profiler.open_run("second");
    profiler.close_run(inner, Outcome::Failed);
    profiler.close_run(later, Outcome::Completed);
    assert_eq!(account(&profiler.report()), [2, 0, 0, 0, 0]);
}

#[test]
fn an_empty_run_is_unseen_under_an_executor_whose_models_always_make_calls_and_spoils_no_latency() {
    let executor = Executor { empty_run: EmptyRun::HookWasOff, ..Executor::PLAIN };
    let profiler = Profiler::for_executor(scripted(""), executor).unwrap();
    for _ in 0..200 {
        run(&profiler, || nodes(&profiler, 3));
    }
    for _ in 0..300 {
        run(&profiler, || work(1000));
    }
    let report = checked(profiler.report());
    assert_eq!((account(&report), report.totals["duration"].p99), ([200, 0, 0, 0, 300], Some(Number::Int(3))));
}

#[test]
fn a_sites_layer_reaches_each_of_its_rows() {
    let layer = vec!["encoder".to_string(), "layer.0".into()];
    let report = one_run(scripted(""), |profiler| {
        let site = profiler.intern(&SiteInfo { layer: layer.clone(), ..SiteInfo::new("dense", "MatMul", "cpu0") });
        profiler.start_with(&site, &[Tensor::new(Role::Input, DType::F32, &[1])]);
        profiler.stop().unwrap();
    });
    assert_eq!([&report.rows[0].layer, &report.phases[0].rows[0].layer], [&layer; 2]);
}
