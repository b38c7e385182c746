//! CSV at full precision: one line for each row, then what is unattributed, then the total.

use opmeter_core::report::{Metric, Number, Report, Row, Total, Value, WALL_CLOCK};
use opmeter_core::{Error, ErrorKind, Result};

/// Text that a spreadsheet will not take for a formula.
pub fn inert(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.into() }
}

fn fields(value: &Value, metric: &Metric) -> Vec<(&'static str, Option<String>)> {
    let status = serde_json::to_value(value.status).ok().map(|status| crate::text::plain(&status));
    let number = |number: Option<Number>| match (number?, metric.scale) {
        (Number::Int(exact), None) => Some(exact.to_string()),
        (number, _) => Some((number.to_f64() * metric.step()).to_string()),
    };
    let (whole, float) =
        (|it: Option<i64>| number(it.map(Number::Int)), |it: Option<f64>| number(it.map(Number::Float)));
    let counted = |count: u64| (count > 0).then(|| count.to_string());
    let mut fields = vec![("", value.figure(metric).map(|figure| figure.to_string())), (" status", status)];
    if metric.expression.is_none() {
        fields.extend([
            (" coverage", value.coverage.map(|part| part.to_string())),
            (" runs", counted(value.runs)),
            (" calls", counted(value.calls)),
            (" sum", whole(value.sum)),
            (" self", whole(value.self_sum)),
            (" overhead", whole(value.overhead)),
            (" run_stddev", float(value.run_stddev)),
            (" min", number(value.min)),
            (" max", number(value.max)),
            (" mean", float(value.mean)),
            (" median", number(value.median)),
            (" p99", number(value.p99)),
        ]);
    }
    fields
}

/// A total, or its unattributed part, as a row's value.
fn as_value(total: &Total, is_whole: bool) -> Value {
    let mut value = Value::default();
    (value.status, value.runs) = (total.status, total.runs);
    value.self_sum = if is_whole { total.sum } else { total.unattributed };
    if is_whole {
        value.run_stddev = total.run_stddev;
        value.median = total.median;
        value.p99 = total.p99;
        value.value = total.value;
    }
    value
}

/// The columns after the metrics, in a report whose executor describes outputs and weights.
const TENSOR_COLUMNS: [&str; 4] = ["output shapes", "output bytes", "weight shapes", "weight bytes"];

fn tensor_cells(row: &Row) -> Vec<String> {
    let mut cells = Vec::new();
    for tensors in [&row.outputs, &row.weights] {
        let tensors = tensors.clone().unwrap_or_default();
        cells.push(inert(&tensors.shapes));
        cells.push(tensors.bytes.map(|bytes| bytes.to_f64().to_string()).unwrap_or_default());
    }
    cells
}

/// The columns after those, in a report that has runs with the hooks off. Only the total fills them.
const UNPROFILED_COLUMNS: [&str; 4] =
    ["unprofiled runs", "unprofiled mean (ns)", "unprofiled median", "unprofiled p99"];

fn add_last_columns(report: &Report, lines: &mut [Vec<String>]) {
    if report.rows.iter().any(|row| row.outputs.is_some() || row.weights.is_some()) {
        lines[0].extend(TENSOR_COLUMNS.map(String::from));
        for (place, line) in lines[1..].iter_mut().enumerate() {
            line.extend(tensor_cells(report.rows.get(place).unwrap_or(&Row::default())));
        }
    }
    if let Some(latency) = report.totals.get(WALL_CLOCK).and_then(|total| total.unprofiled)
        && let [header, others @ .., total] = lines
    {
        header.extend(UNPROFILED_COLUMNS.map(String::from));
        for line in others {
            line.resize(header.len(), String::new());
        }
        let [median, p99] = [latency.median, latency.p99].map(|number| number.map(Number::to_f64));
        let figures = [Some(latency.runs as f64), Some(latency.mean()), median, p99];
        total.extend(figures.map(|figure| figure.map(|figure| figure.to_string()).unwrap_or_default()));
    }
}

pub fn write(report: &Report) -> Result<String> {
    let mut lines = vec![["name", "op", "device", "shapes", "calls"].map(String::from).to_vec()];
    for metric in &report.metrics {
        let title = |suffix: &str| {
            if suffix.is_empty() {
                format!("{} ({})", metric.name, metric.unit)
            } else {
                format!("{}{suffix}", metric.name)
            }
        };
        lines[0].extend(fields(&Value::missing(), metric).into_iter().map(|(suffix, _)| inert(&title(suffix))));
    }
    let mut add = |texts: [&str; 5], values: &mut dyn Iterator<Item = Value>| {
        let cells = report.metrics.iter().zip(values).flat_map(|(metric, value)| fields(&value, metric));
        lines.push(texts.map(inert).into_iter().chain(cells.map(|(_, cell)| cell.unwrap_or_default())).collect());
    };
    for row in &report.rows {
        add([&row.name, &row.op, &row.device, &row.shapes, &row.calls.to_string()], &mut row.values.values().cloned());
    }
    for (name, is_whole) in [("(unattributed)", false), ("(total)", true)] {
        add([name, "", "", "", ""], &mut report.totals.values().map(|total| as_value(total, is_whole)));
    }
    add_last_columns(report, &mut lines);
    if report.rows.iter().any(|row| !row.layer.is_empty()) {
        let layers = report.rows.iter().map(|row| inert(&row.layer.join("/")));
        let mut cells = ["layer".to_string()].into_iter().chain(layers);
        for line in &mut lines {
            line.push(cells.next().unwrap_or_default());
        }
    }
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    lines
        .iter()
        .try_for_each(|line| writer.write_record(line))
        .map_err(|why| Error::new(ErrorKind::Report, format!("cannot write CSV: {why}")))?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
