//! One page that needs no network. Its script draws from JSON, and sets text only as text.

use crate::table::is_too_short;
use crate::text::{plain, primary};
use opmeter_core::Result;
use opmeter_core::report::{Number, Report};
use serde_json::json;

pub fn write(report: &Report) -> Result<String> {
    let row = |row: &opmeter_core::report::Row| {
        let values = report.metrics.iter().zip(row.values.values()).map(|(metric, value)| {
            let spread = [value.min, value.median, value.p99, value.max].map(|number| number.map(|it| Number::to_f64(it) * metric.step()));
            json!({"figure": value.figure(metric), "status": value.status, "coverage": value.coverage, "short": is_too_short(value), "spread": spread})
        });
        json!({"name": row.name, "op": row.op, "device": row.device, "shapes": row.shapes, "calls": row.calls, "values": Vec::from_iter(values)})
    };
    let metrics = report.metrics.iter().zip(report.totals.values()).map(|(metric, total)| {
        let unattributed = total.unattributed.map(|steps| steps as f64 * metric.step() / total.runs.max(1) as f64);
        json!({
            "name": metric.name, "unit": metric.unit, "reason": metric.reason, "additive": metric.is_additive(), "status": total.status,
            "overhead": metric.overhead.map(|steps| steps * metric.step()), "total": total.figure(metric), "unattributed": unattributed,
        })
    });

    // The middle run: the first may be cold, and the limit on kept calls may have cut the last short.
    let timed = crate::trace::timed(report);
    let run = timed.get(timed.len().saturating_sub(1) / 2).map(|(call, ..)| call.run);
    let calls: Vec<_> = timed.iter().filter(|(call, ..)| Some(call.run) == run).collect();
    let origin = calls.first().map_or(0, |call| call.1);
    let timeline: Vec<_> = calls
        .iter()
        .map(|(call, start, length)| json!([call.row, start.saturating_sub(origin), length, call.thread, call.depth]))
        .collect();

    let data = json!({
        "metrics": Vec::from_iter(metrics), "rows": Vec::from_iter(report.rows.iter().map(row)), "lead": primary(report), "timeline": timeline,
        "notes": report.notes, "configuration": Vec::from_iter(report.configuration.iter().map(|(key, value)| (key, plain(value)))),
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
