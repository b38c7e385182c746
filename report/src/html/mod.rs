//! One page that needs no network. Its script draws from JSON, and sets text only as text.

use crate::phases::{as_report, label, model_name, phase_name};
use crate::table::{is_too_short, unprofiled_run, weight};
use crate::text::{has_overlap, left_out, plain, primary, tensors, unprofiled};
use crate::trace::{Timed, timed_calls};
use crate::view::View;
use opmeter_core::Result;
use opmeter_core::report::{Call, Metric, Number, Report, Row, Total, WALL_CLOCK};
use serde_json::{Value, json};
use std::collections::HashMap;

fn in_units(number: Option<Number>, metric: &Metric) -> Option<f64> {
    number.map(|steps| steps.to_f64() * metric.step())
}

fn row_data(row: &Row, metrics: &[Metric]) -> Value {
    let mut values = Vec::new();
    for (metric, value) in metrics.iter().zip(row.values.values()) {
        let spread = [value.min, value.median, value.p99, value.max].map(|number| in_units(number, metric));
        values.push(json!({
            "figure": value.figure(metric), "status": value.status, "coverage": value.coverage, "short": is_too_short(value),
            "spread": spread,
        }));
    }
    let shapes = if row.shape_range.is_empty() { &row.shapes } else { &row.shape_range };
    json!({
        "name": row.name, "op": row.op, "device": row.device, "shapes": shapes, "calls": row.calls, "values": values,
        "outputs": tensors(row.outputs.as_ref()), "weights": tensors(row.weights.as_ref()),
        "outputsBytes": row.outputs.as_ref().and_then(|it| it.bytes), "weightsBytes": row.weights.as_ref().and_then(|it| it.bytes),
    })
}

fn metric_data(metric: &Metric, total: &Total) -> Value {
    let unattributed = total.unattributed.map(|steps| steps as f64 * metric.step() / total.runs.max(1) as f64);
    json!({
        "name": metric.name, "unit": metric.unit, "reason": metric.reason, "additive": metric.is_additive(), "status": total.status,
        "overhead": metric.overhead.map(|steps| steps * metric.step()), "total": total.figure(metric), "unattributed": unattributed,
        "median": in_units(total.median, metric), "p99": in_units(total.p99, metric), "overlaps": has_overlap(total, metric),
    })
}

/// The calls of the middle run among `calls`: the first may be cold, and the limit on kept calls may have cut the
/// last short. `own` is the report or phase whose rows the timeline points to.
fn timeline(report: &Report, own: &Report, calls: &[&Timed<'_, Call>]) -> Vec<Value> {
    let Some(middle) = calls.get(calls.len().saturating_sub(1) / 2) else { return Vec::new() };
    let places: HashMap<_, _> = own.rows.iter().enumerate().map(|(place, row)| (row.key(), place)).collect();
    let of_run: Vec<_> = calls.iter().filter(|call| call.kept.run == middle.kept.run).collect();
    let mut timeline = Vec::new();
    for call in &of_run {
        if let Some(row) = places.get(&report.rows[call.kept.row].key()) {
            let start = call.start.saturating_sub(of_run[0].start);
            timeline.push(json!([row, start, call.duration, call.kept.thread, call.kept.depth]));
        }
    }
    timeline
}

/// What the page draws its charts and table from, for the whole report or for one phase.
fn section(report: &Report, own: &Report, calls: &[&Timed<'_, Call>]) -> Value {
    let metrics: Vec<_> =
        own.metrics.iter().zip(own.totals.values()).map(|(metric, total)| metric_data(metric, total)).collect();
    let rows: Vec<_> = own.rows.iter().map(|row| row_data(row, &own.metrics)).collect();
    let runs = own.runs.map(|runs| json!({"counted": runs.counted, "leftOut": left_out(runs).join(", ")}));
    let unprofiled = own.totals.get(WALL_CLOCK).and_then(unprofiled);
    json!({"metrics": metrics, "rows": rows, "runs": runs, "unprofiled": unprofiled, "timeline": timeline(report, own, calls)})
}

pub fn write(report: &Report, view: &View) -> Result<String> {
    let (calls, lead) = (timed_calls(report), primary(report));
    let mut phases = Vec::new();
    for (place, phase) in report.phases.iter().enumerate().filter(|_| report.phases.len() > 1) {
        let own_calls: Vec<_> = calls.iter().filter(|call| call.kept.phase == place).collect();
        let mut data = section(report, &as_report(report, phase), &own_calls);
        data["model"] = model_name(phase).into();
        data["phase"] = phase_name(phase).into();
        data["label"] = label(phase).into();
        data["weight"] = json!(lead.and_then(|lead| weight(phase, lead)));
        data["unprofiledRun"] = json!(unprofiled_run(phase));
        phases.push(data);
    }
    let configuration: Vec<_> = report.configuration.iter().map(|(key, value)| (key, plain(value))).collect();
    let data = json!({
        "whole": section(report, report, &Vec::from_iter(&calls)), "phases": phases, "opensOnWhole": view.is_by_runs(),
        "lead": lead, "notes": report.notes, "configuration": configuration,
    });
    // With no `<`, nothing in the data can end its element.
    let data = data.to_string().replace('<', "\\u003c");
    Ok(format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        data = data
    ))
}
