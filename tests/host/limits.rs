//! Each limit, just under and well past, under a cap on memory and time.

use crate::support::*;
use opmeter::sdk::{DType, Role, Tensor};
use opmeter::{Config, Profiler, Report, ReportExt};

fn is_capped() -> bool {
    let cap = |resource, most| {
        // SAFETY: the record is whole.
        unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) == 0 }
    };
    is_alone() && {
        assert!(cap(libc::RLIMIT_AS, 2 << 30) && cap(libc::RLIMIT_CPU, 60));
        true
    }
}

#[test]
fn the_sizes_of_config_and_report_files() {
    if is_capped() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        std::fs::write(&path, format!("runs = 3\n#{}", "x".repeat((1 << 20) - 10))).unwrap();
        assert_eq!(measured(scripted("").file(&path), |_| ()).configuration["runs"], 3);
        std::fs::File::create(&path).unwrap().set_len(50 << 30).unwrap();
        assert!(error_of(Config::new().file(&path)).contains("limit of 1 MiB"));
        assert!(error_of(Config::new().file("/dev/zero")).contains("limit of 1 MiB"));
        assert!(Report::load(&path).unwrap_err().to_string().contains("limit of 1 GiB"));
        std::fs::File::create(&path).unwrap().set_len(1 << 30).unwrap();
        assert!(Report::load(&path).unwrap_err().to_string().contains("not a report"));
    }
}

#[test]
fn metrics_in_one_profile_and_the_depth_of_an_expression() {
    if is_capped() {
        let names = |count: usize| (1..count).map(|factor| format!("a{factor}")).collect::<Vec<_>>().join(",");
        let report = measured(scripted(&names(256)).runs(1), |profiler| call(profiler, "x", || work(2)));
        assert_eq!((report.metrics.len(), own(&report, "x", "a255")), (256, 510));
        assert!([257, 100_000].iter().all(|&count| error_of(scripted(&names(count))).contains("limit of 256")));

        let nested = |depth: usize| {
            scripted("").derived("deep", &format!("{}{{duration}}{}", "(1+".repeat(depth), ")".repeat(depth)))
        };
        assert_eq!(one_run(nested(64), |_| work(1)).totals["deep"].value, Some(65.0));
        assert!([65, 100_000].iter().all(|&depth| error_of(nested(depth)).contains("limit of 64")));
    }
}

#[test]
fn calls_past_the_depth_are_part_of_their_parent() {
    if is_capped() {
        for depth in [1024, 1_000_000] {
            let report = one_run(scripted(""), |profiler| {
                let site = profiler.site("deep", "Op", "cpu0");
                (0..depth).for_each(|_| (profiler.start(&site), work(1)).1);
                (0..depth).for_each(|_| profiler.stop().unwrap());
            });
            assert_eq!(
                (report.rows[0].calls, own(&report, "deep", "duration"), has_note(&report, "1024 on depth")),
                (1024, depth, depth > 1024)
            );
        }
    }
}

#[test]
fn case_18_shapes_that_change_on_every_step_are_folded_in_flat_memory() {
    if is_capped() {
        let profiler = Profiler::new(scripted("")).unwrap();
        let site = profiler.site("decode", "Op", "cpu0");
        let steps = |steps: std::ops::Range<i64>| {
            let step = |step| {
                (
                    profiler.start_with(&site, &[Tensor::new(Role::Input, DType::F32, &[1, step])]),
                    work(2),
                    profiler.stop().unwrap(),
                )
                    .1
            };
            run(&profiler, || steps.for_each(step));
        };
        steps(0..1024);
        assert!(profiler.report().rows.len() == 1024 && profiler.report().notes.is_empty());
        steps(1024..5000);
        let bytes = HEAP.get().1;
        steps(5000..1_000_000);
        assert_eq!(HEAP.get().1, bytes);
        let report = checked(profiler.report());
        assert_eq!(
            (report.rows.len(), &*report.rows[1024].shapes, report.totals["duration"].sum),
            (1025, "(other shapes)", Some(2_000_000))
        );
        assert!(has_note(&report, "1024 shapes"));
    }
}

#[test]
fn rows_and_kept_calls() {
    if is_capped() {
        for (names, rows) in [(100_000, 100_000), (1_500_000, 100_001)] {
            let report = one_run(scripted("").keep_calls(1_000_000), |profiler| {
                (0..names).for_each(|at| call(profiler, &at.to_string(), || work(1)))
            });
            assert_eq!(
                (report.rows.len(), report.totals["duration"].sum, has_note(&report, "100000 rows")),
                (rows, Some(names), names > 100_000)
            );
            assert_eq!(
                (report.calls.len() as i64, report.dropped_calls as i64),
                (names.min(1_000_000), (names - 1_000_000).max(0))
            );
            assert_eq!(has_note(&report, "500000 more were dropped"), names > 1_000_000);
        }
    }
}
