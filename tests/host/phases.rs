//! Models and phases, from marking them to each view and format.

use crate::support::*;
use opmeter::report::{Number, Status};
use opmeter::{DiffOptions, Format, GroupBy, Profiler, Report, ReportExt, View, phase};

fn run_of(profiler: &Profiler, model: &str, phase_name: &str, calls: &[(&str, u64)]) {
    let _phase = phase(phase_name);
    let run = profiler.begin_run_of(model);
    for &(name, length) in calls {
        call(profiler, name, || work(length));
    }
    work(10);
    run.end();
}

/// One prefill of 1,010 ns; `steps` of decoding, of 110, 120, ... ns; and one run of another model in that phase, of 50 ns.
fn generation(steps: u64) -> Report {
    let profiler = Profiler::new(scripted("").keep_calls(100)).unwrap();
    run_of(&profiler, "llm", "prefill", &[("attention", 600), ("mlp", 400)]);
    for step in 0..steps {
        run_of(&profiler, "llm", "decode", &[("attention", 30 + 10 * step), ("mlp", 70)]);
    }
    run_of(&profiler, "draft", "decode", &[("mlp", 40)]);
    let mut report = checked(profiler.report());
    report.configuration.shift_remove("machine");
    report
}

fn viewed(report: &Report, view: &View) -> Report {
    checked(Report::from_json(&report.render(Format::Json, view).unwrap()).unwrap())
}

fn self_sums(report: &Report) -> Vec<(&str, i64)> {
    report.rows.iter().map(|row| (row.name.as_str(), row.values["duration"].self_sum.unwrap())).collect()
}

fn labels(report: &Report) -> Vec<String> {
    report.phases.iter().map(|phase| format!("{}/{}", phase.model, phase.phase)).collect()
}

#[test]
fn each_phase_has_its_own_runs_latency_and_rows_and_the_report_has_them_all() {
    let report = generation(3);
    assert_eq!(labels(&report), ["llm/prefill", "llm/decode", "draft/decode"]);
    let (decode, total) = (&report.phases[1], &report.phases[1].totals["duration"]);
    assert_eq!((decode.runs.counted, total.median, total.p99), (3, Some(Number::Int(120)), Some(Number::Int(130))));
    assert_eq!(decode.rows[0].values["duration"].figure(&report.metrics[0]), Some(40.0));
    assert_eq!(self_sums(&report), [("attention", 720), ("mlp", 650)]);
}

#[test]
fn the_table_of_several_phases() {
    let report = generation(3);
    let views = [View::new(), View::new().by(GroupBy::Phase), View::new().phase("prefill")];
    insta::assert_snapshot!(views.map(|view| report.render(Format::Table, &view.width(100)).unwrap()).join("\n"));
}

#[test]
fn grouping_gives_one_row_for_each_phase_or_model() {
    let report = generation(3);
    let by_phase = viewed(&report, &View::new().by(GroupBy::Phase));
    assert_eq!(self_sums(&by_phase), [("prefill", 1000), ("decode", 370)]);
    assert!(by_phase.calls.iter().all(|call| by_phase.rows[call.row].name == by_phase.phases[call.phase].phase));
    assert_eq!(self_sums(&viewed(&report, &View::new().by(GroupBy::Model))), [("llm", 1330), ("draft", 40)]);
    let filtered = viewed(&report, &View::new().by(GroupBy::Model).exclude("mlp"));
    assert_eq!(self_sums(&filtered), [("llm", 720), ("(filtered out)", 650)]);
}

#[test]
fn a_phase_is_chosen_by_its_name_its_models_or_both() {
    let report = generation(3);
    for (name, runs, sum, calls) in [("decode", 4, 410, 7), ("llm", 4, 1370, 8), ("llm/decode", 3, 360, 6)] {
        let chosen = viewed(&report, &View::new().phase(name));
        assert_eq!((chosen.runs.unwrap().counted, chosen.totals["duration"].sum), (runs, Some(sum)));
        assert_eq!((chosen.calls.len(), chosen.kept_runs.len()), (calls, runs as usize));
    }
    let error = report.render(Format::Csv, &View::new().phase("decod")).unwrap_err().to_string();
    assert!(error.contains("did you mean `decode`?") && error.contains("prefill, llm, decode, draft"), "{error}");
}

#[test]
fn every_format_follows_the_view() {
    let report = generation(3);
    for format in ["table", "json", "csv", "html", "trace", "tvm-json", "tvm-csv", "tvm-table"] {
        let render = |view: View| report.render(format.parse().unwrap(), &view).unwrap();
        let (by_model, only_draft) = (render(View::new().by(GroupBy::Model)), render(View::new().phase("draft")));
        assert!(by_model.contains("llm") && !by_model.contains("attention"), "{format}");
        assert!(render(View::new().by(GroupBy::Phase)).contains("prefill"), "{format}");
        assert!(only_draft.contains("mlp") && !only_draft.contains("attention"), "{format}");
    }
}

#[test]
fn a_trace_has_a_span_for_each_run_around_its_calls() {
    let trace: serde_json::Value =
        serde_json::from_str(&generation(1).render(Format::Trace, &View::new()).unwrap()).unwrap();
    let nanoseconds = |time: &serde_json::Value| (time.as_f64().unwrap() * 1e3).round();
    let span = |event: &serde_json::Value| {
        format!("{} {}+{}", event["name"].as_str().unwrap(), nanoseconds(&event["ts"]), nanoseconds(&event["dur"]))
    };
    let spans: Vec<_> = trace["traceEvents"].as_array().unwrap()[1..].iter().map(span).collect();
    let expected = "llm/prefill 0+1010, attention 0+600, mlp 600+400, llm/decode 1010+110, attention 1010+30, mlp 1040+70, draft/decode 1120+50, mlp 1120+40";
    assert_eq!(spans.join(", "), expected);
}

#[test]
fn merging_adds_each_phase_to_its_own_and_keeps_a_report_that_has_none() {
    let mut older = generation(1);
    older.runs = None;
    older.configuration.shift_remove("model");
    older.phases.clear();
    older.kept_runs.clear();
    older.calls.clear();
    let merged = checked(Report::merge(&[generation(3), generation(1), older]).unwrap());
    assert_eq!(labels(&merged), ["llm/prefill", "llm/decode", "draft/decode", "/"]);
    assert_eq!(Vec::from_iter(merged.phases.iter().map(|phase| phase.runs.counted)), [2, 4, 2, 3]);
    assert_eq!(viewed(&merged, &View::new().phase("llm/decode")).totals["duration"].sum, Some(360 + 110));
}

#[test]
fn phases_whose_passes_had_unequal_shares_are_exact_apart_and_estimates_together() {
    let profiler = Profiler::new(scripted("a1,b1")).unwrap();
    for (model, length) in [("x", 100), ("x", 100), ("x", 100), ("y", 0), ("y", 0)] {
        run_of(&profiler, model, "both", &[("same", length)]);
    }
    run_of(&profiler, "x", "other", &[]);
    let report = checked(profiler.report());
    let status = |name| viewed(&report, &View::new().phase(name)).totals["a1"].status;
    assert_eq!(["x/both", "y", "both"].map(status), [Status::Exact, Status::Exact, Status::Estimated]);
}

#[test]
fn a_comparison_warns_when_the_mix_of_phases_differs_and_can_take_one() {
    let (old, new) = (generation(1), generation(3));
    assert!(old.diff(&new, &DiffOptions::new()).unwrap().warnings.iter().any(|warning| warning.contains("--phase")));
    let prefill = old.diff(&new, &DiffOptions::new().phase("prefill")).unwrap();
    assert!(prefill.warnings.is_empty() && prefill.changes.iter().all(|change| change.percent == Some(0.0)));
}

#[test]
fn the_innermost_phase_that_is_alive_holds_and_only_on_its_own_thread() {
    let profiler = Profiler::new(scripted("")).unwrap();
    let once = |model| profiler.begin_run_of(model).end();
    let (outer, inner) = (phase("outer"), phase("inner"));
    once("1");
    std::thread::scope(|scope| drop(scope.spawn(|| once("2"))));
    drop(outer);
    once("3");
    drop(inner);
    once("4");
    assert_eq!(labels(&profiler.report()), ["1/inner", "2/", "3/inner", "4/"]);
}

#[test]
fn a_phase_that_begins_inside_a_run_is_not_lost_in_silence() {
    let report = one_run(scripted(""), |profiler| run_of(profiler, "llm", "decode", &[("mlp", 1)]));
    assert!(labels(&report) == ["/"] && has_note(&report, "set the phase before"));
}

#[test]
fn a_failure_inside_a_run_that_goes_on_is_not_lost_in_silence() {
    let fail_inside = |profiler: &Profiler| {
        let inner = profiler.begin_run_of("llm");
        call(profiler, "mlp", || work(7));
        drop(inner);
    };
    let report = one_run(scripted(""), fail_inside);
    assert_eq!(value(&report, "mlp", "duration").sum, Some(7));
    assert!(has_note(&report, "failed inside another"));

    let profiler = Profiler::new(scripted("")).unwrap();
    let outer = profiler.begin_run();
    fail_inside(&profiler);
    drop(outer);
    run_of(&profiler, "llm", "", &[("mlp", 1)]);
    assert!(!has_note(&profiler.report(), "failed inside another"));
}

#[test]
fn the_difference_between_phases_is_not_taken_for_noise() {
    let with_decode = |length: u64| {
        let profiler = Profiler::new(scripted("")).unwrap();
        for step in 0..110 {
            let (name, length) = if step < 10 { ("prefill", 10_000) } else { ("decode", length) };
            run_of(&profiler, "llm", name, &[("mlp", length + step % 7), ("rest", 5)]);
        }
        profiler.report()
    };
    for options in [DiffOptions::new(), DiffOptions::new().by(GroupBy::Op)] {
        assert_eq!(with_decode(100).diff(&with_decode(1000), &options).unwrap().regressions().count(), 2);
        assert_eq!(with_decode(100).diff(&with_decode(101), &options).unwrap().regressions().count(), 0);
    }
}

#[test]
fn a_range_sorts_by_its_sum_and_claims_no_size_of_another_phase() {
    let profiler = Profiler::new(scripted("")).unwrap();
    for (name, sizes) in [("decode", 1..1100), ("prefill", 50_000..50_001)] {
        let _phase = phase(name);
        for size in sizes {
            run(&profiler, || {
                call(&profiler, "fixed", || work(5));
                profiler.start(&profiler.site_with_shapes("growing", "Op", "cpu0", &format!("float32[{size}]")));
                work(10);
                profiler.stop().unwrap();
            });
        }
    }
    let table = profiler.report().render(Format::Table, &View::new().phase("decode").sort("duration")).unwrap();
    let first = table.lines().nth(2).unwrap();
    assert!(first.starts_with("growing") && first.ends_with("float32[1..1024]") && !table.contains("50000"), "{table}");
}
