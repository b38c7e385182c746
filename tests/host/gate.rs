//! Comparing two reports.

use crate::support::*;
use opmeter::{Diff, DiffOptions, GroupBy, Report, ReportExt, Verdict};

/// 200 rows over 20 runs, each with about 4% of noise.
fn noisy(seed: u64, factor: impl Fn(usize) -> f64) -> Report {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut one = |at: usize| {
        (1000.0 * (10 + at) as f64 * factor(at) * (1.0 + 0.04 * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)))
            as u64
    };
    of_runs(&(0..20).map(|_| (0..200).map(&mut one).collect()).collect::<Vec<_>>())
}

fn regressions(old: &Report, new: &Report) -> Vec<String> {
    old.diff(new, &DiffOptions::new())
        .unwrap()
        .regressions()
        .map(|change| change.name.clone().unwrap_or("total".into()))
        .collect()
}

fn diff(old: &Report, new: &Report) -> Diff {
    old.diff(new, &DiffOptions::new().threshold(10.0)).unwrap()
}

/// 20 runs of two rows, each within 3% of this length, of which these take 50 times as long.
fn disturbed(length: u64, in_runs: &[u64]) -> Report {
    let run = |run: u64| vec![(length + length * (run % 4) / 100) * if in_runs.contains(&run) { 50 } else { 1 }; 2];
    of_runs(&Vec::from_iter((0..20).map(run)))
}

#[test]
fn one_slower_row_among_two_hundred_is_found_and_no_other() {
    for seed in 0..10 {
        let slower = 19 * seed as usize;
        let new = noisy(100 + seed, |at| if at == slower { 1.2 } else { 1.0 });
        assert_eq!(regressions(&noisy(seed, |_| 1.0), &new), [format!("n{slower}")]);
    }
}

#[test]
fn unchanged_pairs_rarely_fail_the_gate() {
    let alarms =
        (0..100).filter(|&seed| !regressions(&noisy(2 * seed, |_| 1.0), &noisy(2 * seed + 1, |_| 1.0)).is_empty());
    assert!(alarms.count() <= 5);
}

#[test]
fn a_model_that_is_slower_all_over_fails_on_its_total_and_every_row() {
    let failed = regressions(&noisy(1, |_| 1.0), &noisy(2, |_| 1.3));
    assert_eq!((failed[0].as_str(), failed.len()), ("total", 201));
}

#[test]
fn with_one_run_on_each_side_the_threshold_decides_and_rows_come_and_go() {
    let (old, mut new) = (of_runs(&[vec![1000, 1000, 1000, 1000]]), of_runs(&[vec![1051, 1050, 900, 5]]));
    new.rows[3].name = "other".into();
    new.configuration.insert("threads".into(), 2.into());
    let diff = old.diff(&new, &DiffOptions::new()).unwrap();
    let verdicts: Vec<_> = diff.changes.iter().map(|change| change.verdict).collect();
    assert_eq!(
        verdicts,
        [Verdict::Lower, Verdict::Higher, Verdict::Same, Verdict::Lower, Verdict::Removed, Verdict::Added]
    );
    assert_eq!(diff.warnings, ["`threads` differs: not set before, 2 now"]);
    insta::assert_snapshot!(diff.to_string());
    assert!(
        old.diff(&new, &DiffOptions::new().metrics(["cycles"]))
            .unwrap_err()
            .to_string()
            .contains("neither report counted it")
    );
}

#[test]
fn a_few_disturbed_runs_neither_make_a_regression_nor_hide_one() {
    let same = diff(&disturbed(1000, &[]), &disturbed(1000, &[3, 4, 11]));
    assert!(same.changes.iter().all(|change| change.verdict == Verdict::Same), "{same}");
    let slower = diff(&disturbed(1000, &[3, 4, 11]), &disturbed(1500, &[7]));
    assert_eq!(slower.regressions().count(), 3, "{slower}");
    assert!((slower.changes[0].percent.unwrap() - 50.0).abs() < 2.0);
}

#[test]
fn a_change_in_one_run_of_five_is_not_called_unchanged() {
    let runs = |factor: u64| Vec::from_iter((0..400).map(|run| vec![1000 * if run % 5 == 0 { factor } else { 1 }; 2]));
    let total = diff(&of_runs(&runs(1)), &of_runs(&runs(11))).changes.remove(0);
    assert!(total.verdict != Verdict::Same && total.percent == Some(200.0), "{total:?}");
}

#[test]
fn a_lower_median_is_no_improvement_when_many_slow_runs_raise_the_mean() {
    let new = of_runs(&Vec::from_iter((0..100).map(|run| vec![if run % 4 == 0 { 30_000 } else { 1500 }; 2])));
    let total = diff(&of_runs(&vec![vec![2000; 2]; 100]), &new).changes.remove(0);
    assert!(total.is_regression && total.new == Some(2.0 * 8625.0), "{total:?}");
}

#[test]
fn a_fivefold_slowdown_is_found_among_runs_of_many_sizes_and_between_files_of_other_names() {
    let report = |model: &str, factor: u64| {
        let profiler = opmeter::Profiler::new(scripted("")).unwrap();
        for step in 0..200 {
            let (_phase, size) = (opmeter::phase(["a", "b"][step % 2]), 16u64 << (step % 7));
            let run = profiler.begin_run_of(model);
            profiler.start(&profiler.site_with_shapes("dense", "Op", "cpu0", &format!("float32[{size}]")));
            work(size * factor);
            profiler.stop().unwrap();
            run.end();
        }
        profiler.report()
    };
    let diff = diff(&report("old.onnx", 1), &report("new.onnx", 5));
    assert!(diff.changes[0].is_regression && !diff.warnings.iter().any(|it| it.contains("--phase")), "{diff}");
}

#[test]
fn a_row_whose_calls_are_unlike_is_not_taken_for_its_median_call() {
    let report = |jitter: u64| {
        let mut runs = 0;
        measured(scripted("").warmup(0).runs(20), |profiler| {
            runs += 1;
            for length in [10, 10, 10_000 + jitter * (runs % 3)] {
                call(profiler, "loop", || work(length));
            }
        })
    };
    assert!(diff(&report(0), &report(500)).changes.iter().all(|change| change.verdict == Verdict::Same));
}

#[test]
fn a_large_change_that_is_not_settled_says_how_many_runs_would_settle_it_and_they_do() {
    let report = |length: u64| of_runs(&[6, 10, 14, 9, 11].map(|tenths| vec![length * tenths / 10]));
    let (old, new) = (report(1000), report(1500));
    let first = diff(&old, &new);
    assert_eq!(
        (first.changes[0].verdict, first.inconclusive().count(), first.regressions().count()),
        (Verdict::Inconclusive, 2, 0)
    );
    let more = serde_json::to_value(&first.changes[0]).unwrap()["more_runs"].as_u64().unwrap() as usize;
    assert!(first.to_string().contains(&format!("About {more} more runs")), "{first}");
    let [old, new] = [old, new].map(|report| Report::merge(&vec![report; 1 + more / 5]).unwrap());
    assert!(diff(&old, &new).changes[0].is_regression, "{}", diff(&old, &new));
}

#[test]
fn the_verdict_on_the_total_does_not_depend_on_the_grouping() {
    // Twelve operator types, which grow by very different factors, and elevenfold together.
    let report = |growth: u64| {
        let mut runs = 0;
        measured(scripted("").warmup(0).runs(10), |profiler| {
            runs += 1;
            for node in 0..120u64 {
                profiler.start(&profiler.site(&format!("n{node}"), &format!("Op{}", node.min(11)), "cpu0"));
                work((1000 + runs % 3) * if node < 11 { 1 + growth * node * node * 3 } else { 1 });
                profiler.stop().unwrap();
            }
        })
    };
    for options in [DiffOptions::new(), DiffOptions::new().by(GroupBy::Op), DiffOptions::new().by(GroupBy::Layer)] {
        let total = report(0).diff(&report(1), &options).unwrap().changes.remove(0);
        assert!(total.is_regression && total.percent > Some(950.0), "{total:?}");
    }
}

#[test]
fn a_metric_that_does_not_add_up_fails_the_gate_and_a_derived_one_does_not() {
    let report = |peak: f64| {
        set_slot(PEAK, peak.to_bits());
        let config = scripted("peak").derived("twice", "2 * {peak}").runs(5);
        measured(config, |profiler| call(profiler, "x", || (set_slot(PEAK, peak.to_bits()), work(1)).1))
    };
    for aggregation in ["min", "max", "mean"] {
        let [old, new] = [1.0, 100.0].map(|peak| {
            let mut report = report(peak);
            report.metrics[1].aggregation = serde_json::from_value(aggregation.into()).unwrap();
            report
        });
        let diff = diff(&old, &new);
        let failed = Vec::from_iter(diff.regressions().map(|change| (change.metric.as_str(), change.percent)));
        assert_eq!(failed, [("peak", Some(9900.0)); 2]);
    }
}

#[test]
fn rows_are_matched_by_name_when_their_shapes_differ() {
    let report = |lengths: &[u64]| {
        measured(scripted("").runs(3), |profiler| {
            for &length in lengths {
                profiler.start(&profiler.site_with_shapes("attention", "Op", "cpu0", &format!("float32[{length}]")));
                work(length);
                profiler.stop().unwrap();
            }
            call(profiler, "head", || work(50));
        })
    };
    let diff = diff(&report(&[100]), &report(&[100, 300]));
    let rows = Vec::from_iter(diff.changes[1..].iter().map(|it| (it.name.as_deref().unwrap(), it.percent)));
    assert_eq!(rows, [("attention", Some(300.0)), ("head", Some(0.0))]);
    assert_eq!(diff.warnings, ["1 row is matched by name, since the shapes differ"]);
}
