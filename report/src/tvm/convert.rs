//! Between TVM's report and ours.

use super::record::*;
use indexmap::IndexMap;
use opmeter_core::nearest_rank;
use opmeter_core::report::{Aggregation, Call, Metric, Number, Report, Row, Status, Total, Value};
use std::borrow::Cow;

/// Configuration keys that mean the same: TVM's, and ours.
const SETTINGS: [(&str, &str); 2] = [("Executor", "executor"), ("Number of threads", "threads")];

/// The columns that TVM's report has beside the metrics.
const OWN_COLUMNS: [&str; 7] = [NAME, DURATION, PERCENT, DEVICE, COUNT, SHAPES, SELF];

impl Cell {
    /// Counts and times as exact integers, the latter in nanoseconds.
    fn steps(&self) -> Option<i64> {
        match *self {
            Self::Count(count) => Some(count),
            Self::Microseconds(time) => Some((time * 1e3).round() as i64),
            _ => None,
        }
    }

    fn ratio(&self) -> Option<f64> {
        if let Self::Percent(ratio) | Self::Ratio(ratio) = *self { Some(ratio) } else { None }
    }

    /// `steps` over `runs`, exact for a count of one run.
    fn of(steps: i64, runs: u64, metric: &Metric) -> Self {
        let each = steps as f64 * metric.step() / runs.max(1) as f64;
        match metric.scale {
            _ if metric.name == "duration" || metric.collector == "tvm" && metric.unit == "ns" => {
                Self::Microseconds(each / 1e3)
            }
            None if runs <= 1 => Self::Count(steps),
            None if metric.is_additive() => Self::Count(each.round() as i64),
            _ => Self::Ratio(each),
        }
    }

    fn of_figure(figure: f64, metric: &Metric) -> Self {
        if metric.unit == "%" { Self::Percent(figure) } else { Self::Ratio(figure) }
    }
}

fn column(metric: &Metric) -> Cow<'static, str> {
    if metric.name == "duration" { DURATION.into() } else { metric.title_beside(&OWN_COLUMNS).into() }
}

impl TvmReport {
    /// One record for each kept call when a single pass was kept whole, and otherwise one for each row.
    pub fn of(report: &Report) -> Self {
        let mut own = Self::of_rows(report);
        let is_one_run =
            report.totals.values().all(|total| total.runs <= 1) && !report.configuration.contains_key("passes");
        let is_whole =
            report.calls.len() as u64 == report.rows.iter().map(|row| row.calls).fold(0, u64::saturating_add);
        if !is_one_run || !is_whole {
            return own;
        }
        let nests = report.calls.iter().any(|call| call.depth > 1);
        let (rows, total) = (std::mem::take(&mut own.calls), own.total_time());
        // Calls are listed as they end, so a call's children are the deeper ones just before it on its thread.
        let mut ended = hashbrown::HashMap::<u64, Vec<(u32, f64)>>::new();
        for call in &report.calls {
            let mut record = rows[call.row].clone();
            record.0.retain(|(_, cell)| matches!(cell, Cell::String(_)) || report.rows[call.row].calls == 1);
            record.set(COUNT, Cell::Count(1));
            for (metric, steps) in report.metrics.iter().zip(&call.values) {
                steps.iter().for_each(|&steps| record.set(column(metric), Cell::of(steps, 1, metric)));
            }
            if let Some(time) = record.microseconds(DURATION) {
                let ended = ended.entry(call.thread).or_default();
                let inside: f64 =
                    std::iter::from_fn(|| ended.pop_if(|inner| inner.0 > call.depth)).map(|inner| inner.1).sum();
                ended.push((call.depth, time));
                record.set_share(time - inside, total, nests);
            }
            own.calls.push(record);
        }
        own
    }

    /// One record for each row, with its values for one run.
    pub fn of_rows(report: &Report) -> Self {
        let text = |text: &str| Cell::String(text.into());
        let mut total = Record(vec![(NAME.into(), text("Total")), (COUNT.into(), Cell::Count(1))]);
        for (metric, own) in report.metrics.iter().zip(report.totals.values()) {
            let cell = own
                .sum
                .map(|sum| Cell::of(sum, own.runs, metric))
                .or(own.figure(metric).map(|it| Cell::of_figure(it, metric)));
            cell.into_iter().for_each(|cell| total.set(column(metric), cell));
        }
        let nests =
            report.rows.iter().filter_map(|row| row.values.get("duration")).any(|value| value.sum != value.self_sum);
        let record = |row: &Row| {
            let mut record = Record(vec![(NAME.into(), text(&row.name)), (DEVICE.into(), text(&row.device))]);
            let per_run = row
                .values
                .values()
                .find(|value| value.calls > 0)
                .map_or(row.calls, |value| value.calls.div_ceil(value.runs.max(1)));
            record.set(COUNT, Cell::Count(per_run as i64));
            record.0.extend((!row.shapes.is_empty()).then(|| (SHAPES.into(), text(&row.shapes))));
            row.labels.iter().for_each(|(key, label)| record.set(key.clone(), text(label)));
            for (metric, value) in report.metrics.iter().zip(row.values.values()) {
                let Some(figure) = value.figure(metric) else { continue };
                if metric.name == "duration" {
                    record.set_share(figure / 1e3, total.microseconds(DURATION), nests);
                }
                // Only the duration has a column for its self value, so other metrics give theirs, and add up.
                let steps = if metric.name == "duration" { value.sum } else { value.self_sum };
                record.set(
                    column(metric),
                    steps.map_or(Cell::of_figure(figure, metric), |steps| Cell::of(steps, value.runs, metric)),
                );
            }
            record
        };
        let mut own = Self { calls: report.rows.iter().map(record).collect(), ..Self::default() };
        let device = report.rows.iter().map(|row| &*row.device).find(|device| !device.is_empty()).unwrap_or("cpu0");
        total.set(DEVICE, text(device));
        own.device_metrics.insert(device.into(), total);
        for (key, value) in &report.configuration {
            let key =
                SETTINGS.iter().find(|(_, ours)| ours == key).map_or(key.clone(), |(theirs, _)| theirs.to_string());
            // TVM's own name for its executor.
            let text = if key == "Executor" && value == "tvm" { "VM".into() } else { crate::text::plain(value) };
            own.configuration.set(key, value.as_i64().map_or(Cell::String(text), Cell::Count));
        }
        for metric in report.metrics.iter().filter(|metric| metric.reason.is_some()) {
            own.configuration
                .set(metric.name.clone(), Cell::String(format!("n/a: {}", metric.reason.clone().unwrap_or_default())));
        }
        own
    }

    /// The metrics, with `duration` first, each with TVM's name for its column.
    fn metrics(&self) -> Vec<(&str, Metric)> {
        let mut columns = IndexMap::<&str, &Cell>::new();
        for (key, cell) in self.calls.iter().chain(self.device_metrics.values()).flat_map(|record| &record.0) {
            if !matches!(cell, Cell::String(_))
                && ![PERCENT, COUNT, SELF, "duration"].contains(&&**key)
                && columns.len() < 256
            {
                columns.entry(key).or_insert(cell);
            }
        }
        columns.sort_by_cached_key(|key, _| (*key != DURATION, *key));
        let describe = |(key, cell): (&&str, &&Cell)| {
            let mut metric = Metric::default();
            let (unit, aggregation) = match cell {
                Cell::Microseconds(_) => ("ns", Aggregation::Sum),
                Cell::Percent(_) => ("%", Aggregation::None),
                Cell::Ratio(_) => ("ratio", Aggregation::None),
                _ => ("count", Aggregation::Sum),
            };
            metric.name = if *key == DURATION { "duration" } else { key }.into();
            (metric.unit, metric.aggregation, metric.collector) = (unit.into(), aggregation, "tvm".into());
            metric
        };
        columns.keys().copied().zip(columns.iter().map(describe)).collect()
    }

    /// The same profile as one of ours, of one run.
    pub fn to_report(&self) -> Report {
        let (metrics, nesting) = (self.metrics(), self.guess_nesting());
        let mut report = Report::default();
        let mut depths = vec![1; self.calls.len()];
        for (at, inside) in nesting.as_deref().unwrap_or_default().iter().enumerate().rev() {
            inside.iter().for_each(|&inner| depths[inner] = depths[at] + 1);
        }
        // One sweep in order: going row by row would miss the cache on every call of a large report.
        let mut rows = IndexMap::<_, Gathered, hashbrown::DefaultHashBuilder>::default();
        for (at, record) in self.calls.iter().enumerate() {
            let entry = rows.entry([NAME, DEVICE, SHAPES].map(|key| record.text(key)));
            let mut call = Call::default();
            (call.row, call.run, call.depth) = (entry.index(), 1, depths[at]);
            call.values = metrics.iter().map(|(key, _)| record.steps(key)).collect();
            let row = entry.or_insert_with(|| Gathered::new(record, metrics.len()));
            let count = record.steps(COUNT).unwrap_or(1).max(0) as u64;
            row.calls = row.calls.saturating_add(count);
            row.agreed.0.retain(|(key, cell)| record.get(key) == Some(cell));
            for (((key, _), steps), gathered) in metrics.iter().zip(&call.values).zip(&mut row.values) {
                let inside =
                    nesting.iter().flat_map(|nesting| &nesting[at]).filter_map(|&inner| self.calls[inner].steps(key));
                let own = |steps| {
                    record
                        .steps(SELF)
                        .filter(|_| *key == DURATION)
                        .unwrap_or_else(|| inside.fold(steps, i64::wrapping_sub))
                };
                gathered.extend(steps.map(|steps| (steps, own(steps), count)));
            }
            report.calls.extend((count == 1).then_some(call));
        }
        if report.calls.len() < self.calls.len() {
            report.calls.clear();
        }
        report.rows = rows.into_iter().map(|(key, row)| row.into_row(key, &metrics, nesting.is_some())).collect();
        for (key, metric) in metrics {
            report.totals.insert(metric.name.clone(), self.total(key, &metric, &report.rows));
            report.metrics.push(metric);
        }
        for (key, cell) in &self.configuration.0 {
            let key = SETTINGS.iter().find(|(theirs, _)| theirs == key).map_or(&**key, |(_, ours)| ours);
            let value = serde_json::json!(cell).as_object().and_then(|typed| typed.values().next().cloned());
            report.configuration.insert(key.into(), value.unwrap_or_default());
        }
        report.configuration.insert("runs".into(), 1.into());
        report.configuration.shift_remove("passes");
        report.configuration.sort_keys();
        if nesting.is_some() {
            report.notes.push("TVM's calls add up to more than its total, so some are nested; which ones is guessed from their order and lengths".into());
        }
        report
    }

    fn total(&self, key: &str, metric: &Metric, rows: &[Row]) -> Total {
        let cells = || self.device_metrics.values().filter_map(|total| total.get(key));
        let mut total = Total::default();
        total.runs = 1;
        if metric.is_additive() {
            let own = rows.iter().filter_map(|row| row.values[&metric.name].self_sum).fold(0, i64::wrapping_add);
            total.sum = cells()
                .filter_map(Cell::steps)
                .reduce(if key == DURATION { i64::max } else { i64::wrapping_add })
                .or(Some(own));
            total.unattributed = total.sum.map(|sum| sum.wrapping_sub(own));
        } else {
            total.value = cells().find_map(Cell::ratio).filter(|_| cells().count() == 1);
            total.status = if total.value.is_some() { Status::Exact } else { Status::Missing };
        }
        total
    }
}

/// The calls of one row.
struct Gathered {
    calls: u64,
    /// The text and ratios that all of them have alike.
    agreed: Record,
    /// For each metric: each record's value, self value and count.
    values: Vec<Vec<(i64, i64, u64)>>,
}

impl Gathered {
    fn new(first: &Record, metrics: usize) -> Self {
        let mut agreed = first.clone();
        agreed.0.retain(|(key, cell)| cell.steps().is_none() && ![NAME, DEVICE, SHAPES, PERCENT].contains(&&**key));
        Self { calls: 0, agreed, values: vec![Vec::new(); metrics] }
    }

    fn into_row(self, key: [&str; 3], metrics: &[(&str, Metric)], is_guessed: bool) -> Row {
        let mut row = Row::default();
        [row.name, row.device, row.shapes] = key.map(String::from);
        row.calls = self.calls;
        for (key, cell) in &self.agreed.0 {
            row.labels.extend(matches!(cell, Cell::String(_)).then(|| (key.to_string(), self.agreed.text(key).into())));
        }
        row.labels.sort_keys();
        for ((key, metric), records) in metrics.iter().zip(self.values) {
            let mut value =
                self.agreed.get(key).and_then(Cell::ratio).map_or_else(|| of_calls(records, self.calls), of_ratio);
            if is_guessed && value.sum != value.self_sum {
                value.status = Status::Estimated;
            }
            row.values.insert(metric.name.clone(), value);
        }
        row
    }
}

impl Record {
    fn steps(&self, key: &str) -> Option<i64> {
        self.get(key)?.steps()
    }

    /// Sets the percentage from the self time, and shows that time where calls nest.
    fn set_share(&mut self, own: f64, total: Option<f64>, nests: bool) {
        self.set(PERCENT, Cell::Percent(total.filter(|&total| total > 0.0).map_or(0.0, |total| 100.0 * own / total)));
        if nests {
            self.set(SELF, Cell::Microseconds(own));
        }
    }
}

fn of_ratio(ratio: f64) -> Value {
    let mut value = Value::default();
    (value.runs, value.value) = (1, Some(ratio));
    value
}

/// From each record's value, self value and count, in a row of `all` calls.
fn of_calls(records: Vec<(i64, i64, u64)>, all: u64) -> Value {
    let mut value = Value::missing();
    if records.is_empty() {
        return value;
    }
    value.calls = records.iter().map(|record| record.2).fold(0, u64::saturating_add);
    value.status = if value.calls < all { Status::Estimated } else { Status::Exact };
    value.runs = 1;
    value.sum = records.iter().map(|record| record.0).reduce(i64::wrapping_add);
    value.self_sum = records.iter().map(|record| record.1).reduce(i64::wrapping_add);
    value.mean = value.sum.map(|sum| sum as f64 / value.calls.max(1) as f64);
    if records.iter().all(|record| record.2 == 1) {
        let mut sorted: Vec<_> = records.iter().map(|record| record.0).collect();
        sorted.sort_unstable();
        let rank = |part: f64| nearest_rank(&sorted, part).map(Number::Int);
        (value.min, value.median, value.p99, value.max) = (rank(0.0), rank(0.5), rank(0.99), rank(1.0));
    }
    value
}
