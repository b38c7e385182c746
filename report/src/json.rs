//! opmeter's JSON, and telling it from TVM's.

use crate::files::{Document, LIMIT};
use opmeter_core::report::{Availability, Status, Total, Value};
use opmeter_core::{Report, Result, fail};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;

const FORMAT: &str = "opmeter-report";
const VERSION: u64 = 1;

pub fn write(report: &Report) -> Result<String> {
    #[derive(Serialize)]
    struct Stored<'a> {
        format: &'static str,
        version: u64,
        #[serde(flatten)]
        report: &'a Report,
    }
    let stored = Stored { format: FORMAT, version: VERSION, report };
    // Indenting a million calls would triple the file.
    let text =
        if report.calls.len() > 1000 { serde_json::to_string(&stored) } else { serde_json::to_string_pretty(&stored) };
    match text {
        Ok(text) => Ok(text + "\n"),
        Err(why) => fail!(Report, "cannot write the report as JSON: {why}"),
    }
}

#[derive(Deserialize)]
struct Head {
    format: Option<serde_json::Value>,
    version: Option<serde_json::Value>,
    device_metrics: Option<IgnoredAny>,
    #[serde(rename = "traceEvents")]
    trace_events: Option<IgnoredAny>,
}

pub fn read(text: &str) -> Result<Document, String> {
    const OTHER_KIND: &str = "it is not a report in opmeter's JSON or TVM's";
    if text.len() as u64 > LIMIT.0 {
        return Err(format!("it is larger than the limit of {}", LIMIT.1));
    }
    let text = text.trim_start_matches('\u{feff}');
    match text.trim_start().chars().next() {
        None => return Err("it is empty".into()),
        Some('{') => (),
        Some(_) => return Err(format!("{OTHER_KIND}: line 1 does not start with `{{`")),
    }
    let explain = |why: serde_json::Error| match why.classify() {
        Category::Eof => format!("it is truncated, at line {} column {}", why.line(), why.column()),
        Category::Data => format!("it is damaged: {why}"),
        _ => format!("it is not valid JSON: {why}"),
    };
    let head: Head = serde_json::from_str(text).map_err(explain)?;
    match head.format {
        Some(format) if format == FORMAT => (),
        _ if head.device_metrics.is_some() => return serde_json::from_str(text).map(Document::Tvm).map_err(explain),
        _ if head.trace_events.is_some() => return Err(format!("{OTHER_KIND}: it is a trace")),
        _ => return Err(format!("{OTHER_KIND}: it has neither `\"format\": \"{FORMAT}\"` nor `device_metrics`")),
    }
    match head.version.as_ref().and_then(serde_json::Value::as_f64).map(|version| version as u64) {
        Some(VERSION) => serde_json::from_str(text).map_err(explain).and_then(put_in_order).map(Document::Own),
        Some(newer @ 2..) => {
            Err(format!("its `version` is {newer}, and this opmeter reads version {VERSION}; upgrade opmeter"))
        }
        _ => Err("it is damaged: its `version` is not a number from 1 up".into()),
    }
}

/// Gives each row one value for each metric, in the metrics' order, whatever order the keys were saved in.
fn put_in_order(mut report: Report) -> Result<Report, String> {
    let names: indexmap::IndexSet<_> = report.metrics.iter().map(|metric| metric.name.clone()).collect();
    if names.len() < report.metrics.len() {
        return Err("it is damaged: two of its `metrics` have the same name".into());
    }
    if names.len() > 1024 || names.len() * report.rows.len() > 256 * 100_002 {
        return Err("it has more values than the limits of 256 metrics and 100,000 rows allow".into());
    }
    for metric in report.metrics.iter_mut().filter(|metric| metric.status == Availability::Unavailable) {
        metric.reason.get_or_insert_default();
    }
    for row in &mut report.rows {
        row.values = names
            .iter()
            .map(|name| (name.clone(), row.values.swap_remove(name).unwrap_or_else(Value::missing)))
            .collect();
        row.labels.sort_keys();
    }
    let mut missing = Total::default();
    missing.status = Status::Missing;
    report.totals =
        names.iter().map(|name| (name.clone(), report.totals.swap_remove(name).unwrap_or(missing.clone()))).collect();
    report.configuration.sort_keys();
    match report.calls.iter().position(|call| call.row >= report.rows.len() || call.values.len() != names.len()) {
        Some(at) => Err(format!("it is damaged: `calls[{at}]` does not fit its rows and metrics")),
        None => Ok(report),
    }
}
