//! opmeter's JSON, and telling it from TVM's.

use crate::tvm::TvmReport;
use indexmap::{IndexMap, IndexSet};
use opmeter_core::report::{Availability, Row, Total, Value};
use opmeter_core::{Report, Result, SizeLimit, fail};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;

const FORMAT: &str = "opmeter-report";
const VERSION: u64 = 1;

pub const LIMIT: SizeLimit = SizeLimit { bytes: 1 << 30, in_words: "1 GiB for a report" };

/// A report as it was stored.
pub enum Document {
    /// In opmeter's format.
    Own(Box<Report>),
    /// In TVM's.
    Tvm(TvmReport),
}

impl Document {
    /// Either kind as opmeter's.
    pub fn into_report(self) -> Report {
        match self {
            Self::Own(report) => *report,
            Self::Tvm(report) => report.to_report(),
        }
    }
}

pub fn write(report: &Report) -> Result<String> {
    #[derive(Serialize)]
    struct Stored<'a> {
        format: &'static str,
        version: u64,
        #[serde(flatten)]
        report: &'a Report,
    }
    let stored = Stored { format: FORMAT, version: VERSION, report };
    // Nobody reads a large report by eye, and indenting would double or triple it.
    let is_large = report.calls.len() + report.rows.len() > 1000;
    let text = if is_large { serde_json::to_string(&stored) } else { serde_json::to_string_pretty(&stored) };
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
    if text.len() as u64 > LIMIT.bytes {
        return Err(format!("it is larger than the limit of {}", LIMIT.in_words));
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
        Some(VERSION) => {
            serde_json::from_str(text).map_err(explain).and_then(put_in_order).map(Box::new).map(Document::Own)
        }
        Some(newer @ 2..) => {
            Err(format!("its `version` is {newer}, and this opmeter reads version {VERSION}; upgrade opmeter"))
        }
        _ => Err("it is damaged: its `version` is not a number from 1 up".into()),
    }
}

/// Checks that a report's parts fit together, and puts its maps in the order that the rest of the code relies on.
fn put_in_order(mut report: Report) -> Result<Report, String> {
    let names: IndexSet<_> = report.metrics.iter().map(|metric| metric.name.clone()).collect();
    if names.len() < report.metrics.len() {
        return Err("it is damaged: two of its `metrics` have the same name".into());
    }
    let rows = report.rows.len() + report.phases.iter().map(|phase| 1 + phase.rows.len()).sum::<usize>();
    if names.len() > 1024 || names.len() * rows > 256 * 100_002 {
        return Err("it has more values than the limits of 256 metrics and 100,000 rows allow".into());
    }
    for metric in report.metrics.iter_mut().filter(|metric| metric.status == Availability::Unavailable) {
        metric.reason.get_or_insert_default();
    }
    order_values(&names, &mut report.rows, &mut report.totals);
    for phase in &mut report.phases {
        order_values(&names, &mut phase.rows, &mut phase.totals);
    }
    report.configuration.sort_keys();
    if report.runs.is_some() && report.phases.is_empty() && !report.rows.is_empty() {
        return Err("it is damaged: it has `runs` and `rows`, but no `phases`".into());
    }

    for (place, call) in report.calls.iter().enumerate() {
        if call.row >= report.rows.len() || call.values.len() != names.len() || call.phase >= report.phases.len().max(1)
        {
            return Err(format!("it is damaged: `calls[{place}]` does not fit its rows, phases and metrics"));
        }
    }
    for (place, run) in report.kept_runs.iter().enumerate() {
        if run.values.len() != names.len() || run.phase >= report.phases.len() {
            return Err(format!("it is damaged: `kept_runs[{place}]` does not fit its phases and metrics"));
        }
    }
    Ok(report)
}

/// Gives each row and the totals one value for each metric, in the metrics' order, whatever order they were saved in.
fn order_values(names: &IndexSet<String>, rows: &mut [Row], totals: &mut IndexMap<String, Total>) {
    for row in rows {
        row.values = names
            .iter()
            .map(|name| (name.clone(), row.values.swap_remove(name).unwrap_or_else(Value::missing)))
            .collect();
        row.labels.sort_keys();
    }
    *totals =
        names.iter().map(|name| (name.clone(), totals.swap_remove(name).unwrap_or_else(Total::missing))).collect();
}
