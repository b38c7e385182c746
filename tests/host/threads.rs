use crate::support::*;
use opmeter::Profiler;
use opmeter::report::Status;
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

#[test]
fn a_workers_calls_in_a_run_that_failed_are_marked() {
    let profiler = Profiler::new(scripted("")).unwrap();
    let on_a_worker = || std::thread::scope(|scope| drop(scope.spawn(|| call(&profiler, "worker", || work(10)))));
    run(&profiler, on_a_worker);
    assert_eq!(value(&profiler.report(), "worker", "duration").status, Status::Exact);
    let failed = profiler.begin_run();
    on_a_worker();
    drop(failed);
    let report = checked(profiler.report());
    assert!(value(&report, "worker", "duration").status == Status::Estimated && has_note(&report, "a run failed"));
}
