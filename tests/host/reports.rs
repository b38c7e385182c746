use crate::support::*;
use opmeter::{Format, GroupBy, Report, ReportExt, View};

fn json(report: &Report) -> String {
    report.render(Format::Json, &View::new()).unwrap()
}

#[test]
fn the_table_in_each_view() {
    let config = scripted("a2,scaled").derived("rate", "{a2} / {duration}").runs(2);
    let mut report = measured(config, |profiler| {
        for at in 0..30u64 {
            profiler.start(&profiler.site_with_shapes(
                &format!("/encoder/layer.{at}/attention/output/dense"),
                ["MatMul", "Add"][at as usize % 2],
                "cpu0",
                "float32[1, 32, 384], float32[384, 1536]",
            ));
            work(1000 * at * at);
            profiler.stop().unwrap();
            work(100);
        }
    });
    report.configuration.shift_remove("machine");
    let views = [
        View::new().width(100),
        View::new().by(GroupBy::Op),
        View::new().filter("layer.1").exclude("add").sort("a2").width(200),
    ];
    insta::assert_snapshot!(views.map(|view| report.render(Format::Table, &view).unwrap()).join("\n"));
    for width in 70..200 {
        assert!(
            report
                .render(Format::Table, &View::new().width(width))
                .unwrap()
                .lines()
                .all(|line| line.chars().count() <= width),
            "{width}"
        );
    }
}

#[test]
fn large_counts_and_ratios_keep_their_values_and_bytes() {
    let config = scripted("shared").derived("ratio", "0.1 + 0.2 * {duration}");
    let report = one_run(config, |profiler| call(profiler, "x", || (set_slot(SHARED, (1 << 53) + 1), work(1)).1));
    let loaded = Report::from_json(&json(&report)).unwrap();
    assert_eq!((own(&loaded, "x", "shared"), value(&loaded, "x", "ratio").value), ((1 << 53) + 1, Some(0.1 + 0.2)));
    assert_eq!(json(&loaded), json(&report));
    for format in [Format::Json, Format::Csv, Format::TvmJson] {
        let text = loaded.render(format, &View::new()).unwrap();
        assert!(text.contains("9007199254740993") && text.contains("0.30000000000000004"), "{text}");
    }
}

#[test]
fn a_merge_equals_one_profile_of_all_the_runs_but_for_quantiles() {
    let runs = [vec![10, 5], vec![30, 7], vec![20], vec![80], vec![50]];
    let (merged, whole) =
        (checked(Report::merge(&[of_runs(&runs[..2]), of_runs(&runs[2..])]).unwrap()), of_runs(&runs));
    for row in ["n0", "n1"] {
        let [a, b] = [&merged, &whole].map(|report| value(report, row, "duration"));
        assert_eq!((a.runs, a.calls, a.sum, a.min, a.max, a.mean), (b.runs, b.calls, b.sum, b.min, b.max, b.mean));
        assert!((a.run_stddev.unwrap() - b.run_stddev.unwrap()).abs() < 1e-9);
    }
    assert_eq!((value(&merged, "n0", "duration").median, &merged.configuration["runs"]), (None, &5.into()));
}

#[test]
fn reports_that_do_not_fit_together_are_refused_with_the_cause() {
    let plain = of_runs(&[vec![1 << 61]]);
    let (mut unit, mut executor) = (plain.clone(), plain.clone());
    unit.metrics[0].unit = "s".into();
    executor.configuration.insert("executor".into(), "tvm".into());
    for (others, cause) in [
        (vec![one_run(scripted("gauge"), |_| ())], "report 1 has no metric `gauge`"),
        (
            vec![
                Report::from_json(&plain.render(Format::Json, &View::new().subtract_overhead(true)).unwrap()).unwrap(),
            ],
            "`overhead` is not set in one",
        ),
        (vec![unit], "`duration` differs in its unit"),
        (vec![executor], "`executor` is not set in one and tvm in the other"),
        (vec![plain.clone(); 4], "does not fit into 64 bits"),
    ] {
        let error = Report::merge(&[vec![plain.clone()], others].concat()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
