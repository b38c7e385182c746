//! Each limit, just under and well past, under a cap on memory and time.

use crate::support::*;
use opmeter::sdk::{DType, Metric, Role, Tensor, entry};
use opmeter::{Config, Format, Profiler, Report, ReportExt, View};
use std::sync::LazyLock;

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
fn shapes_that_change_on_every_step_are_folded_in_flat_memory() {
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
        assert_eq!(report.rows[1024].shape_range, "float32[1, 1024..999999]");
    }
}

#[test]
fn a_hundred_nodes_with_two_thousand_sizes_each_stay_under_their_names_and_show_as_ranges() {
    if is_capped() {
        let profiler = Profiler::new(scripted("")).unwrap();
        let sites: Vec<_> = (0..100).map(|node| profiler.site(&format!("node{node}"), "Op", "cpu0")).collect();
        for size in 1..=2000 {
            run(&profiler, || {
                for site in &sites {
                    let shapes: [&[i64]; 2] = [&[1, size, 64], &[64, 64]];
                    profiler.start_with(site, &shapes.map(|shape| Tensor::new(Role::Input, DType::F32, shape)));
                    work(3);
                    profiler.stop().unwrap();
                }
            });
        }
        let report = checked(profiler.report());
        for node in 0..100 {
            let rows = report.rows.iter().filter(|row| row.name == format!("node{node}"));
            assert_eq!(rows.map(|row| row.calls).sum::<u64>(), 2000);
        }
        let table = report.render(Format::Table, &View::new().all_rows(true)).unwrap();
        let lines: Vec<_> = table.lines().filter(|line| line.starts_with("node")).collect();
        assert_eq!(lines.len(), 100);
        assert!(
            lines
                .iter()
                .all(|line| line.contains(" 3 ns ") && line.ends_with("float32[1, 1..2000, 64], float32[64, 64]"))
        );

        Report::from_json(&report.render(Format::Json, &View::new()).unwrap()).unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak_kib: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert!(peak_kib < 300_000, "{peak_kib}");
    }
}

#[test]
fn shapes_past_the_limit_that_differ_in_rank_claim_no_range() {
    let report = one_run(scripted(""), |profiler| {
        let site = profiler.site("reshape", "Op", "cpu0");
        for shape in (0..1030).map(|size| vec![size]).chain([vec![2, 2]]) {
            profiler.start_with(&site, &[Tensor::new(Role::Input, DType::F32, &shape)]);
            profiler.stop().unwrap();
        }
    });
    assert_eq!((report.rows[1024].calls, &*report.rows[1024].shape_range), (7, ""));
}

#[test]
fn a_phase_for_each_request_loses_no_run() {
    let profiler = Profiler::new(scripted("")).unwrap();
    for request in 0..1000 {
        let _phase = opmeter::phase(&format!("request {request}"));
        let run = profiler.begin_run_of("model");
        call(&profiler, "a", || work(1));
        run.end();
    }
    let report = checked(profiler.report());
    let last = report.phases.last().unwrap();
    assert_eq!(
        (report.phases.len(), &*last.model, &*last.phase, last.runs.counted),
        (257, "model", "(other phases)", 744)
    );
    assert!(report.rows[0].calls == 1000 && has_note(&report, "limit of 256 models and phases"));
}

static MANY_NAMES: LazyLock<Vec<String>> = LazyLock::new(|| (0..100_000).map(|number| format!("m{number}")).collect());

collector!(Endless, "endless", User, MANY_NAMES.iter().map(|name| Metric::counter(name, "count", "")), |_| ());
collector!(Wide, "wide", User, MANY_NAMES[..4096].iter().map(|name| Metric::counter(name, "count", "")), |slots| {
    slots[4095].set(NOW.get())
});

#[test]
fn the_metrics_that_a_collector_declares() {
    if is_capped() {
        let report = one_run(scripted("m4095").collector(entry!(Wide)), |profiler| call(profiler, "x", || work(2)));
        assert_eq!(own(&report, "x", "m4095"), 2);
        assert!(error_of(Config::new().collector(entry!(Wide))).contains("limit of 256"));
        for config in [Config::new(), scripted("m7")] {
            assert!(
                error_of(config.collector(entry!(Endless))).contains("declares more metrics than the limit of 4096")
            );
        }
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
