//! Adding rows together: rows of the same runs into groups, and rows of different runs into one table.

use indexmap::IndexMap;
use opmeter_core::report::{
    Aggregation, Latency, Metric, ModelPhase, Number, Report, Row, RowKey, Status, Tensors, Total, Value,
};
use opmeter_core::work::{coverage, is_stated};
use opmeter_core::{Distribution, Error, ErrorKind, Result, ShapeRange, common_layer, median};

fn sum(parts: impl IntoIterator<Item = Option<i64>>) -> Result<Option<i64>> {
    let exact = parts.into_iter().map(|part| part.map(i128::from)).sum::<Option<i128>>();
    exact.map(i64::try_from).transpose().map_err(|_| Error::new(ErrorKind::Report, "a sum does not fit into 64 bits"))
}

pub fn count(parts: impl Iterator<Item = u64>) -> u64 {
    parts.fold(0, u64::saturating_add)
}

fn median_and_p99(distribution: &Distribution) -> [Option<Number>; 2] {
    [0.5, 0.99].map(|part| distribution.quantile(part).map(Number::Int))
}

/// The sum of some values, in every field that does not depend on how their runs relate.
/// Quantiles cannot be added, so they are left out unless each part has its distribution.
fn add(all: &[&Value]) -> Result<Value> {
    let parts: Vec<_> = all.iter().filter(|value| value.status != Status::Missing).collect();
    let mut value = Value::missing();
    match parts[..] {
        [] => return Ok(value),
        [only] => return Ok((*only).clone()),
        _ => (),
    }
    let order = |a: &Number, b: &Number| match (a, b) {
        (Number::Int(a), Number::Int(b)) => a.cmp(b),
        _ => a.to_f64().total_cmp(&b.to_f64()),
    };
    value.status = parts.iter().map(|part| part.status).max().unwrap_or_default();
    value.calls = count(parts.iter().map(|part| part.calls));
    value.runs = parts.iter().map(|part| part.runs).max().unwrap_or(0);
    value.sum = sum(parts.iter().map(|part| part.sum))?;
    value.self_sum = sum(parts.iter().map(|part| part.self_sum))?;
    value.overhead = sum(parts.iter().map(|part| part.overhead))?;
    value.min = parts.iter().filter_map(|part| part.min).min_by(order);
    value.max = parts.iter().filter_map(|part| part.max).max_by(order);
    value.distribution = Distribution::of_all(parts.iter().map(|part| &part.distribution));
    [value.median, value.p99] = median_and_p99(&value.distribution);
    let weighted = |of: fn(&Value) -> Option<f64>| {
        let total = parts.iter().map(|part| Some(of(part)? * part.calls as f64)).sum::<Option<f64>>();
        total.map(|total| total / value.calls as f64).filter(|mean| mean.is_finite())
    };
    (value.mean, value.coverage) =
        (weighted(|part| part.mean), weighted(|part| part.coverage.or(Some(1.0))).filter(|&part| part < 1.0));
    if value.sum.is_none() {
        // Ratios are never averaged. A derived one is computed again from its inputs.
        value.value = parts[0].value.filter(|_| parts.iter().all(|part| part.value == parts[0].value));
        value.status = if value.value.is_some() { value.status } else { Status::Missing };
    }
    Ok(value)
}

/// The fields that all `rows` agree on, with their calls added and no values.
fn common(rows: &[&Row]) -> Row {
    fn agreed<T: Clone + Default + PartialEq>(rows: &[&Row], field: fn(&Row) -> &T) -> T {
        if rows.iter().all(|row| field(row) == field(rows[0])) { field(rows[0]).clone() } else { T::default() }
    }
    let mut row = Row::default();
    row.name = agreed(rows, |row| &row.name);
    row.op = agreed(rows, |row| &row.op);
    row.device = agreed(rows, |row| &row.device);
    row.shapes = agreed(rows, |row| &row.shapes);
    row.shape_range = agreed(rows, |row| &row.shape_range);
    if row.shape_range.is_empty() && !row.shapes.is_empty() {
        row.shape_range = common_range(rows).map(|range| range.to_string()).unwrap_or_default();
    }
    row.outputs = common_tensors(rows, |row| row.outputs.as_ref());
    row.weights = common_tensors(rows, |row| row.weights.as_ref());
    row.work = Row::work_of_all(rows);
    row.layer = rows[0].layer.clone();
    for other in rows {
        common_layer(&mut row.layer, &other.layer);
    }
    row.labels = rows[0].labels.clone();
    row.labels.retain(|key, text| rows.iter().all(|row| row.labels.get(key) == Some(text)));
    row.calls = count(rows.iter().map(|row| row.calls));
    row
}

/// The range that holds those of all the rows. `None` unless every row has one.
fn common_range(rows: &[&Row]) -> Option<ShapeRange> {
    let mut common = ShapeRange::parse(&rows[0].shape_range)?;
    for row in rows {
        common = common.joined(&ShapeRange::parse(&row.shape_range)?)?;
    }
    Some(common)
}

/// The shapes that hold those of all the rows, and the size in their mean call. `None` unless every row has them.
fn common_tensors(rows: &[&Row], of: fn(&Row) -> Option<&Tensors>) -> Option<Tensors> {
    let mut common = of(rows[0])?.clone();
    let (mut bytes, mut calls) = (Some(0.0), 0.0);
    for row in rows {
        let own = of(row)?;
        if own.shapes != common.shapes {
            let ranges = ShapeRange::parse(&common.shapes).zip(ShapeRange::parse(&own.shapes));
            common.shapes = ranges.and_then(|(a, b)| a.joined(&b)).map(|range| range.to_string()).unwrap_or_default();
        }
        bytes = bytes.zip(own.bytes).map(|(sum, own)| sum + own.to_f64() * row.calls as f64);
        calls += row.calls as f64;
    }
    common.bytes = bytes.map(|sum| sum / calls).filter(|mean| mean.is_finite()).map(Number::whole_if_possible);
    Some(common)
}

/// One row for `rows` of the same runs.
pub fn fold_rows(rows: &[&Row], metrics: &[Metric]) -> Result<Row> {
    let mut row = common(rows);
    for metric in metrics {
        let parts: Vec<_> = rows.iter().filter_map(|row| row.values.get(&metric.name)).collect();
        let mut value = add(&parts)?;
        if value.status != Status::Missing && parts.iter().any(|part| part.status == Status::Missing) {
            value.status = Status::Estimated;
        }
        if value.status != Status::Missing && is_stated(metric) && metric.is_additive() {
            value.coverage = coverage(rows.iter().copied(), &metric.name);
        }
        // How the rows vary together is not known, so this is the most that their spread can be.
        value.run_stddev = parts.iter().map(|part| part.run_stddev).sum();
        row.values.insert(metric.name.clone(), value);
    }
    Ok(row)
}

/// Rows that were made from others.
pub struct Regrouped {
    pub rows: Vec<Row>,
    /// For each of the rows that they were made from, the place of the row that took it.
    pub places: Vec<usize>,
}

/// Gives each row a new name, or leaves it alone with `None`. Rows with the same new name become one.
pub fn group(rows: &[Row], metrics: &[Metric], name_of: impl Fn(&Row) -> Option<String>) -> Result<Regrouped> {
    #[derive(PartialEq, Eq, Hash)]
    enum Group {
        Named(String),
        Alone { place: usize },
    }
    let mut groups = IndexMap::<Group, Vec<&Row>>::new();
    let mut places = Vec::new();
    for (place, row) in rows.iter().enumerate() {
        let entry = groups.entry(name_of(row).map_or(Group::Alone { place }, Group::Named));
        places.push(entry.index());
        entry.or_default().push(row);
    }
    let mut grouped = Vec::new();
    for (group, members) in groups {
        let mut row = fold_rows(&members, metrics)?;
        if let Group::Named(name) = group {
            row.name = name;
        }
        grouped.push(row);
    }
    Ok(Regrouped { rows: grouped, places })
}

/// The rows and totals of some runs: those of a report, or of one of its phases.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    rows: &'a [Row],
    totals: &'a IndexMap<String, Total>,
    /// Otherwise its rows are of calls outside runs. Their values say one run only so that they can be divided by it.
    has_runs: bool,
}

impl Part<'_> {
    /// How many of the runs that one of its values states were really made.
    fn real_runs(&self, stated: u64) -> u64 {
        if self.has_runs { stated } else { 0 }
    }
}

/// The runs in which a metric was measured, over all parts. It is 1 for calls that were all outside runs.
fn runs_of_all<'a>(totals: impl IntoIterator<Item = (&'a Part<'a>, &'a Total)>) -> u64 {
    let (mut runs, mut least) = (0, 0);
    for (part, total) in totals {
        runs = u64::saturating_add(runs, part.real_runs(total.runs));
        least = least.max(total.runs.min(1));
    }
    runs.max(least)
}

impl<'a> From<&'a Report> for Part<'a> {
    fn from(report: &'a Report) -> Self {
        Self { rows: &report.rows, totals: &report.totals, has_runs: report.runs.is_none_or(|runs| runs.counted > 0) }
    }
}

impl<'a> From<&'a ModelPhase> for Part<'a> {
    fn from(phase: &'a ModelPhase) -> Self {
        Self { rows: &phase.rows, totals: &phase.totals, has_runs: phase.runs.counted > 0 }
    }
}

/// The rows and totals of several parts' runs together. Derived metrics are left to `derive`.
pub struct Joined {
    pub rows: IndexMap<RowKey, Row>,
    pub totals: IndexMap<String, Total>,
}

/// Adds the runs of several parts. Rows with the same name, operator, device and shapes become one.
pub fn join(parts: &[Part<'_>], metrics: &[Metric]) -> Result<Joined> {
    let mut alike = IndexMap::<RowKey, Vec<RowOfPart<'_>>>::new();
    for (part, rows) in parts.iter().map(|part| part.rows).enumerate() {
        for row in rows {
            alike.entry(row.key()).or_default().push(RowOfPart { part, row });
        }
    }
    let mut rows = IndexMap::new();
    for (key, members) in alike {
        let mut row = common(&members.iter().map(|member| member.row).collect::<Vec<_>>());
        for metric in metrics {
            row.values.insert(metric.name.clone(), join_value(parts, &members, metric)?);
        }
        rows.insert(key, row);
    }
    let mut totals = IndexMap::new();
    for metric in metrics {
        let values: Vec<_> = rows.values().map(|row| &row.values[&metric.name]).collect();
        let mut total = join_total(parts, &values, metric)?;
        if is_stated(metric) {
            // The runs of a part count also where none of its work is known.
            total.runs = runs_of_all(totals_of(parts, metric));
        }
        (total.unprofiled, total.unprofiled_distribution) = join_unprofiled(parts, metric)?;
        totals.insert(metric.name.clone(), total);
    }
    Ok(Joined { rows, totals })
}

fn totals_of<'a>(parts: &'a [Part<'a>], metric: &Metric) -> impl Iterator<Item = (&'a Part<'a>, &'a Total)> {
    parts.iter().filter_map(|part| Some((part, part.totals.get(&metric.name)?)))
}

struct RowOfPart<'a> {
    /// The place of its part.
    part: usize,
    row: &'a Row,
}

/// A sum over some runs, with its standard deviation between them.
struct Spread {
    runs: u64,
    sum: f64,
    stddev: Option<f64>,
}

/// The standard deviation over the runs of several parts together.
fn pooled(parts: &[Spread]) -> Option<f64> {
    let runs = parts.iter().map(|part| part.runs as f64).sum::<f64>();
    let mean = parts.iter().map(|part| part.sum).sum::<f64>() / runs;
    if parts.iter().any(|part| part.runs == 0 && part.sum != 0.0) {
        // Calls outside runs are in the sum.
        return None;
    }
    let mut squares = 0.0;
    for part in parts.iter().filter(|part| part.runs > 0) {
        let own_runs = part.runs as f64;
        let within = if part.runs > 1 { part.stddev?.powi(2) * (own_runs - 1.0) } else { 0.0 };
        squares += within + own_runs * (part.sum / own_runs - mean).powi(2);
    }
    Some((squares / (runs - 1.0)).sqrt()).filter(|stddev| stddev.is_finite())
}

fn join_value(parts: &[Part<'_>], members: &[RowOfPart<'_>], metric: &Metric) -> Result<Value> {
    let values: Vec<_> = members.iter().filter_map(|member| member.row.values.get(&metric.name)).collect();
    let mut value = add(&values)?;
    if value.sum.is_none() {
        return Ok(value);
    }
    let mut spreads = Vec::new();
    for (place, part) in parts.iter().enumerate() {
        let own =
            members.iter().find(|member| member.part == place).and_then(|member| member.row.values.get(&metric.name));
        let runs = part.totals.get(&metric.name).map_or(0, |total| total.runs);
        spreads.push(match own {
            Some(own) if own.status != Status::Missing => {
                Spread { runs: part.real_runs(own.runs), sum: own.self_sum.unwrap_or(0) as f64, stddev: own.run_stddev }
            }
            Some(_) if runs > 0 => {
                // The part measured this metric, but not on these calls, so the sum lacks them.
                value.status = Status::Estimated;
                Spread { runs: part.real_runs(runs), sum: 0.0, stddev: None }
            }
            // A part that lacks the row made no such call, so its runs count with a value of zero.
            _ => Spread { runs: part.real_runs(runs), sum: 0.0, stddev: Some(0.0) },
        });
    }
    value.runs = count(spreads.iter().map(|spread| spread.runs)).max(1);
    value.run_stddev = pooled(&spreads).filter(|_| metric.is_additive());
    if values.len() > 1 && values.iter().all(|value| !value.repeats.is_empty()) {
        value.repeats = values.iter().flat_map(|value| value.repeats.clone()).collect();
        value.median = median(value.repeats.iter().copied()).map(Number::Float);
    }
    Ok(value)
}

/// `values` are the metric's in the joined rows.
fn join_total(parts: &[Part<'_>], values: &[&Value], metric: &Metric) -> Result<Total> {
    let measured = Vec::from_iter(totals_of(parts, metric).filter(|(_, total)| total.status != Status::Missing));
    let totals = Vec::from_iter(measured.iter().map(|&(_, total)| total));
    // A median cannot be added, but it holds as long as no other part has runs. A ratio holds for its own part alone.
    if let ([only], true) = (&totals[..], metric.is_additive()) {
        return Ok((*only).clone());
    }
    let mut total = Total::default();
    if metric.is_additive() && !totals.is_empty() {
        total.sum = sum(totals.iter().map(|part| part.sum))?;
        total.unattributed = sum(totals.iter().map(|part| part.unattributed))?;
        total.overhead = sum(totals.iter().map(|part| part.overhead))?;
        let spread = |&(part, total): &(&Part<'_>, &Total)| Spread {
            runs: part.real_runs(total.runs),
            sum: total.sum.unwrap_or(0) as f64,
            stddev: total.run_stddev,
        };
        total.distribution = Distribution::of_all(totals.iter().map(|part| &part.distribution));
        [total.median, total.p99] = median_and_p99(&total.distribution);
        total.run_stddev = pooled(&measured.iter().map(spread).collect::<Vec<_>>());
    } else if metric.aggregation != Aggregation::None {
        total.value = add(values)?.figure(metric).map(|figure| figure / metric.step());
    }
    if total.sum.is_none() && total.value.is_none() {
        return Ok(Total::missing());
    }
    total.status = totals.iter().map(|part| part.status).max().unwrap_or(Status::Missing);
    total.runs = runs_of_all(measured);
    Ok(total)
}

/// Without distributions, quantiles hold only as long as one part alone has such runs.
fn join_unprofiled(parts: &[Part<'_>], metric: &Metric) -> Result<(Option<Latency>, Distribution)> {
    let totals = || parts.iter().filter_map(|part| part.totals.get(&metric.name)).filter(|it| it.unprofiled.is_some());
    let distribution = Distribution::of_all(totals().map(|total| &total.unprofiled_distribution));
    let latencies: Vec<_> = totals().filter_map(|total| total.unprofiled).collect();
    if latencies.len() <= 1 {
        return Ok((latencies.first().copied(), distribution));
    }
    let mut joined = Latency::default();
    joined.runs = count(latencies.iter().map(|latency| latency.runs));
    joined.sum = sum(latencies.iter().map(|latency| Some(latency.sum)))?.unwrap_or(0);
    joined.tokens = latencies.iter().try_fold(0u64, |sum, latency| sum.checked_add(latency.tokens?));
    joined.did_other_work = latencies.iter().any(|latency| latency.did_other_work);
    [joined.median, joined.p99] = median_and_p99(&distribution);
    Ok((Some(joined), distribution))
}
