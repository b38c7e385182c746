use crate::support::*;
use opmeter::report::Status;
use opmeter::sdk::{DType, Role, Tensor};
use opmeter::{Profiler, ReportExt};
use std::sync::Barrier;

#[test]
fn runs_on_many_threads_do_not_mix() {
    let profiler = Profiler::new(scripted("")).unwrap();
    std::thread::scope(|scope| {
        for length in 1..=4 {
            let profiler = &profiler;
            scope.spawn(move || {
                (0..500).for_each(|_| {
                    run(profiler, || call(profiler, "outer", || call(profiler, &length.to_string(), || work(length))))
                })
            });
        }
        (0..20).for_each(|_| drop(checked(profiler.report())));
    });
    let report = checked(profiler.report());
    assert_eq!(["outer", "1", "4"].map(|row| own(&report, row, "duration")), [0, 500, 2000]);
    assert_eq!(report.totals["duration"].runs, 2000);
}

#[test]
fn a_workers_calls_join_the_open_run_and_its_warm_up() {
    let report = measured(scripted("").runs(3), |profiler| {
        std::thread::scope(|scope| drop(scope.spawn(|| call(profiler, "worker", || work(10)))));
    });
    assert_eq!((value(&report, "worker", "duration").runs, own(&report, "worker", "duration")), (3, 30));
    assert!(has_note(&report, "no open run"));
}

#[test]
fn overlapping_callers_make_all_thread_values_estimates() {
    let (profiler, both) = (Profiler::new(scripted("shared")).unwrap(), Barrier::new(2));
    run(&profiler, || call(&profiler, "alone", || ()));
    std::thread::scope(|scope| {
        (0..2).for_each(|_| drop(scope.spawn(|| run(&profiler, || call(&profiler, "together", || _ = both.wait())))))
    });
    let report = checked(profiler.report());
    let statuses = [("alone", "shared"), ("together", "shared"), ("together", "duration")]
        .map(|(row, it)| value(&report, row, it).status);
    assert_eq!(statuses, [Status::Exact, Status::Estimated, Status::Exact]);
    assert!(has_note(&report, "overlapped"));
}

fn on_a_worker(profiler: &Profiler, length: u64) {
    std::thread::scope(|scope| drop(scope.spawn(|| call(profiler, "worker", || work(length)))));
}

#[test]
fn a_workers_calls_share_the_fate_of_their_run() {
    let profiler = Profiler::new(scripted("").keep_calls(10)).unwrap();
    run(&profiler, || on_a_worker(&profiler, 10));
    let failed = profiler.begin_run();
    on_a_worker(&profiler, 1000);
    drop(failed);
    run(&profiler, || on_a_worker(&profiler, 30));
    let report = checked(profiler.report());
    let worker = value(&report, "worker", "duration");
    assert_eq!((worker.status, worker.calls, worker.sum, report.calls.len()), (Status::Exact, 2, Some(40), 2));
    assert_eq!(worker.run_stddev, Some(200f64.sqrt()));
}

#[test]
fn the_total_of_a_run_with_workers_is_the_time_that_passed_and_their_overlap_is_shown() {
    for (passed, unattributed, line) in [(100, 20, "Unattributed"), (50, -30, "Overlap")] {
        let report = one_run(scripted(""), |profiler| {
            on_a_worker(profiler, 40);
            on_a_worker(profiler, 40);
            work(passed);
        });
        let total = &report.totals["duration"];
        assert_eq!((total.sum, total.unattributed), (Some(passed as i64), Some(unattributed)));
        assert!(total.status == Status::Exact && report.table().contains(&format!("\n{line} ")));
    }
}

#[test]
fn a_workers_call_that_could_belong_to_either_of_two_runs_makes_both_estimates() {
    let profiler = Profiler::new(scripted("")).unwrap();
    let in_model = |model, body: &(dyn Fn() + Sync)| {
        let run = profiler.begin_run_of(model);
        call(&profiler, "own", || work(1));
        body();
        run.end();
    };
    in_model("alone", &|| ());
    in_model("first", &|| {
        std::thread::scope(|scope| drop(scope.spawn(|| in_model("second", &|| on_a_worker(&profiler, 10)))))
    });
    let report = checked(profiler.report());
    let statuses: Vec<_> = report.phases.iter().map(|phase| phase.rows[0].values["duration"].status).collect();
    assert_eq!(statuses, [Status::Exact, Status::Estimated, Status::Estimated]);
    assert!(has_note(&report, "while several runs were open"));
}

#[test]
fn a_thread_pays_only_for_the_rows_that_it_touches() {
    let first_run_bytes = |rows: usize| {
        let profiler = Profiler::new(scripted("")).unwrap();
        let sites: Vec<_> = (0..rows).map(|row| profiler.site(&row.to_string(), "Op", "cpu0")).collect();
        let call_site = |site| {
            profiler.start_with(site, &[Tensor::new(Role::Input, DType::F32, &[1])]);
            profiler.stop().unwrap();
        };
        run(&profiler, || sites.iter().for_each(call_site));
        let on_a_new_thread = || {
            let before = HEAP.get().1;
            run(&profiler, || call_site(&sites[rows - 1]));
            HEAP.get().1 - before
        };
        std::thread::scope(|scope| scope.spawn(on_a_new_thread).join().unwrap())
    };
    assert!(first_run_bytes(50_000) - first_run_bytes(1) < 10_000);
}
