//! Chrome's trace format, which Perfetto and `chrome://tracing` open.

use opmeter_core::report::{Call, Report};
use opmeter_core::{Result, fail};
use serde_json::{Map, json};

/// The kept calls that have a start and a duration, with both, outer calls before those inside them.
pub fn timed(report: &Report) -> Vec<(&Call, i64, i64)> {
    let clock = report.metrics.iter().position(|metric| metric.name == "duration");
    let mut timed: Vec<_> =
        report.calls.iter().filter_map(|call| Some((call, call.start?, call.values[clock?]?))).collect();
    timed.sort_by_key(|&(call, start, _)| (start, call.depth));
    timed
}

pub fn write(report: &Report) -> Result<String> {
    let timed = timed(report);
    let Some(&(_, origin, _)) = timed.first() else {
        fail!(
            Report,
            "a trace needs single calls with their start times, and this report has none; profile with `--keep-calls` or `keep_calls`"
        );
    };
    let mut text = String::from("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
    text += &json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "opmeter"}}).to_string();
    for (call, start, duration) in timed {
        let row = &report.rows[call.row];
        let mut args = Map::from_iter([
            ("run".into(), call.run.into()),
            ("device".into(), json!(row.device)),
            ("shapes".into(), json!(row.shapes)),
        ]);
        for (metric, value) in report.metrics.iter().zip(&call.values) {
            args.extend(value.map(|steps| {
                (metric.name.clone(), metric.scale.map_or(json!(steps), |scale| json!(steps as f64 * scale)))
            }));
        }
        let (ts, dur) = (start.saturating_sub(origin) as f64 / 1e3, duration as f64 / 1e3);
        text += ",\n";
        text += &json!({"ph": "X", "pid": 1, "tid": call.thread, "name": row.name, "cat": row.op, "ts": ts, "dur": dur, "args": args}).to_string();
    }
    let about =
        json!({"configuration": report.configuration, "notes": report.notes, "dropped_calls": report.dropped_calls});
    Ok(format!("{text}\n],\"otherData\":{about}}}\n"))
}
