use crate::support::*;
use opmeter::report::{Number, Status};
use opmeter::sdk::{DType, Role, Tensor};
use opmeter::{ErrorKind, Profiler, ReportExt, View};

#[test]
fn a_counter_that_ran_for_part_of_a_call_is_an_estimate() {
    let report = one_run(scripted("scaled"), |profiler| {
        let mut sums = [0; 3];
        for (name, running) in [("half", 5_000_000), ("never", 0), ("over", 10_000_001)] {
            call(profiler, name, || {
                for (slot, step) in [(SCALED, 1000), (ENABLED, 10_000_000), (RUNNING, running)] {
                    sums[slot] += step;
                    set_slot(slot, sums[slot]);
                }
            });
        }
    });
    let seen = |row| Some(value(&report, row, "scaled")).map(|it| (it.status, it.sum, it.coverage)).unwrap();
    assert_eq!(seen("half"), (Status::Estimated, Some(2000), Some(0.5)));
    assert_eq!(seen("never"), (Status::Missing, None, None));
    assert_eq!(seen("over"), (Status::Exact, Some(1000), None));
}

#[test]
fn a_counter_wraps_at_its_modulus_and_one_without_is_missing() {
    let config = scripted("wrapping,shared");
    [WRAPPING, SHARED].into_iter().for_each(|slot| set_slot(slot, (1 << 48) - 10));
    let report = one_run(config, |profiler| {
        call(profiler, "a", || [WRAPPING, SHARED].into_iter().for_each(|slot| set_slot(slot, 5)))
    });
    assert_eq!(own(&report, "a", "wrapping"), 15);
    assert_eq!(value(&report, "a", "shared").status, Status::Missing);
    assert!(has_note(&report, "went backwards"));
}

#[test]
fn self_times_leave_out_nested_calls_also_in_recursion() {
    let nest = |[a, b, c]: [&str; 3]| {
        one_run(scripted(""), |profiler| {
            call(profiler, a, || {
                work(40);
                call(profiler, b, || {
                    call(profiler, c, || work(25));
                    work(35);
                });
            });
        })
    };
    let report = nest(["A", "B", "C"]);
    assert_eq!(["A", "B", "C"].map(|row| own(&report, row, "duration")), [40, 35, 25]);
    assert_eq!(value(&report, "A", "duration").sum, Some(100));
    assert!(["40.0%", "35.0%", "25.0%", "100.0%"].iter().all(|percent| report.table().contains(percent)));
    let report = nest(["A", "A", "A"]);
    assert_eq!(
        (report.rows[0].calls, own(&report, "A", "duration"), report.totals["duration"].sum),
        (3, 100, Some(100))
    );
}

#[test]
fn a_gap_between_calls_is_unattributed() {
    let report = one_run(scripted(""), |profiler| {
        call(profiler, "a", || work(10_000_000));
        work(5_000_000);
        call(profiler, "b", || work(20_000_000));
    });
    assert_eq!(
        (report.totals["duration"].sum, report.totals["duration"].unattributed),
        (Some(35_000_000), Some(5_000_000))
    );
}

#[test]
fn a_dear_collector_is_in_no_leaf_and_shows_as_its_parents_overhead() {
    let config = scripted("gauge");
    READ_COST.set(1000);
    let report = one_run(config, |profiler| {
        call(profiler, "parent", || (0..3).for_each(|_| call(profiler, "leaf", || work(50))))
    });
    assert_eq!(own(&report, "leaf", "duration"), 150);
    assert_eq!((own(&report, "parent", "duration"), value(&report, "parent", "duration").overhead), (6000, Some(6000)));
    let subtracted = opmeter::Report::from_json(
        &report.render(opmeter::Format::Json, &View::new().subtract_overhead(true)).unwrap(),
    );
    assert_eq!(checked(subtracted.unwrap()).totals["duration"].sum, Some(150));
}

#[test]
fn failures_and_misuse_leave_the_next_run_right() {
    let profiler = Profiler::new(scripted("")).unwrap();
    assert!(profiler.report().rows.is_empty() && profiler.report().table().contains("No calls"));
    assert_eq!(profiler.stop().unwrap_err().kind(), ErrorKind::Hook);
    let throws = std::panic::AssertUnwindSafe(|| {
        run(&profiler, || {
            // More than one batch, so that some have reached the statistics.
            (0..3000).for_each(|_| call(&profiler, "fine", || work(1)));
            call(&profiler, "outer", || call(&profiler, "throws", || std::panic::resume_unwind(Box::new(()))));
        });
    });
    assert!(std::panic::catch_unwind(throws).is_err());
    run(&profiler, || call(&profiler, "fine", || work(7)));
    let report = checked(profiler.report());
    assert_eq!((report.rows.len(), report.rows[0].calls, report.totals["duration"].sum), (1, 1, Some(7)));
    assert_eq!(value(&report, "fine", "duration").median, Some(Number::Int(7)));
}

#[test]
fn name_and_shapes_never_run_together() {
    let report = one_run(scripted(""), |profiler| {
        for (name, shapes) in [("ab", "c"), ("a", "bc")] {
            profiler.start_unnamed();
            profiler.stop_as(|| profiler.site_with_shapes(name, "Op", "cpu0", shapes)).unwrap();
        }
    });
    assert_eq!(
        report.rows.iter().map(|row| (&*row.name, &*row.shapes)).collect::<Vec<_>>(),
        [("ab", "c"), ("a", "bc")]
    );
}

#[test]
fn a_late_site_is_looked_up_after_the_clock_has_stopped() {
    let report = one_run(scripted(""), |profiler| {
        profiler.start_unnamed();
        work(5);
        let site = || {
            work(1000);
            profiler.site("late", "Op", "cpu0")
        };
        profiler.stop_as(site).unwrap();
    });
    assert_eq!(own(&report, "late", "duration"), 5);
}

#[test]
fn ten_million_calls_take_no_more_memory_and_sum_exactly() {
    let profiler = Profiler::new(scripted("")).unwrap();
    let sites: Vec<_> = (0..100).map(|at| profiler.site(&at.to_string(), "Op", "cpu0")).collect();
    let tensors = [Tensor::new(Role::Input, DType::F32, &[1, 64])];
    let calls = |count: usize| {
        for site in sites.iter().cycle().take(count) {
            profiler.start_with(site, &tensors);
            work(3);
            profiler.stop().unwrap();
        }
    };
    run(&profiler, || {
        calls(100_000);
        let bytes = HEAP.get().1;
        calls(9_900_000);
        assert_eq!(HEAP.get().1, bytes);
    });
    let report = checked(profiler.report());
    assert!(report.rows.iter().all(|row| row.calls == 100_000 && row.shapes == "float32[1, 64]"));
    assert_eq!(report.totals["duration"].sum, Some(30_000_000));
}

#[test]
fn statistics_are_those_of_the_calls_and_leave_out_the_warm_up() {
    let mut lengths = [1000, 1000, 10, 20, 30, 40, 100].into_iter();
    let report = measured(scripted("").runs(5), |profiler| call(profiler, "a", || work(lengths.next().unwrap())));
    let it = value(&report, "a", "duration");
    assert_eq!([it.min, it.median, it.p99, it.max], [10, 30, 100, 100].map(|value| Some(Number::Int(value))));
    assert_eq!((it.runs, it.calls, it.mean, it.run_stddev), (5, 5, Some(40.0), Some(1250f64.sqrt())));

    let report = one_run(scripted(""), |profiler| (1..=10_000).for_each(|length| call(profiler, "a", || work(length))));
    let it = value(&report, "a", "duration");
    assert!(
        (it.median.unwrap().to_f64() / 5000.0 - 1.0).abs() < 0.02
            && (it.p99.unwrap().to_f64() / 9900.0 - 1.0).abs() < 0.02
    );
}

#[test]
fn gauges_floats_and_own_values_combine_as_declared() {
    let config = scripted("gauge,peak,own");
    set_slot(GAUGE, 100);
    let report = one_run(config, |profiler| {
        call(profiler, "outer", || {
            for watts in [2.5f64, 1.25] {
                call(profiler, "inner", || {
                    [(GAUGE, 40), (PEAK, watts.to_bits()), (OWN, 7)]
                        .into_iter()
                        .for_each(|(slot, it)| set_slot(slot, it))
                });
            }
        });
    });
    assert_eq!(
        [("inner", "gauge"), ("outer", "gauge"), ("inner", "own"), ("outer", "own")]
            .map(|(row, it)| own(&report, row, it)),
        [-60, 0, 14, 7]
    );
    assert_eq!(value(&report, "inner", "peak").figure(report.metric("peak").unwrap()), Some(2.5));
    assert_eq!(report.totals["own"].sum, Some(21));
}

#[test]
fn reset_forgets_and_switching_off_records_nothing() {
    let profiler = Profiler::new(scripted("").keep_calls(1)).unwrap();
    let once = |name| run(&profiler, || call(&profiler, name, || work(5)));
    once("before");
    profiler.reset();
    profiler.set_enabled(false);
    once("off");
    profiler.set_enabled(true);
    once("after");
    let report = checked(profiler.report());
    assert_eq!(
        (report.rows.len(), report.calls.len(), own(&report, "after", "duration"), report.totals["duration"].runs),
        (1, 1, 5, 1)
    );
}

#[test]
fn a_cancelled_run_is_in_no_quantile() {
    let profiler = Profiler::new(scripted("")).unwrap();
    let cancelled = || (profiler.begin_run(), (0..3000).for_each(|_| call(&profiler, "a", || work(1))));
    drop(cancelled());
    run(&profiler, || [7, 100, 200].into_iter().for_each(|length| call(&profiler, "a", || work(length))));
    assert_eq!(value(&profiler.report(), "a", "duration").median, Some(Number::Int(100)));
    drop(cancelled());
    assert_eq!(value(&profiler.report(), "a", "duration").median, None);
}

#[test]
fn measuring_inside_a_run_is_one_part_of_it() {
    let report = one_run(scripted(""), |profiler| {
        profiler.measure(|| (profiler.start(&profiler.site("a", "Op", "cpu0")), profiler.stop()).1).unwrap()
    });
    assert_eq!((report.rows[0].calls, report.totals["duration"].runs), (1, 1));
}

#[test]
fn finding_a_site_at_a_calls_stop_is_outside_the_window_of_a_collector_that_only_counts() {
    use opmeter::sdk::{Counters, Metric, Result, entry};

    struct Ticks;

    impl Counters for Ticks {
        const NAME: &str = "ticks";
        const METRICS: &[Metric<'_>] = &[Metric::counter("ticks", "count", "")];

        fn open() -> Result<Self> {
            Ok(Self)
        }

        fn read(&mut self, values: &mut [u64]) -> Result<()> {
            values[0] = NOW.get();
            Ok(())
        }
    }

    let report = one_run(scripted("ticks").collector(entry!(Ticks)), |profiler| {
        profiler.start_unnamed();
        work(5);
        let find_site = || {
            work(1000);
            profiler.site("late", "Op", "cpu0")
        };
        profiler.stop_as(find_site).unwrap();
    });
    assert_eq!(["duration", "ticks"].map(|metric| own(&report, "late", metric)), [5, 5]);
}
