//! Adding rows together: those of one report into groups, and those of several reports into one.

use indexmap::IndexMap;
use opmeter_core::report::{Aggregation, Metric, Number, Report, Row, Status, Total, Value};
use opmeter_core::{Error, ErrorKind, Result, fail};

fn sum(parts: impl IntoIterator<Item = Option<i64>>) -> Result<Option<i64>> {
    let exact = parts.into_iter().map(|part| part.map(i128::from)).sum::<Option<i128>>();
    exact.map(i64::try_from).transpose().map_err(|_| Error::new(ErrorKind::Report, "a sum does not fit into 64 bits"))
}

fn count(parts: impl Iterator<Item = u64>) -> u64 {
    parts.fold(0, u64::saturating_add)
}

/// Everything that does not depend on how the parts' runs relate. Quantiles cannot be added, so they are left out.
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
    let mut row = Row::default();
    let agreed = |of: fn(&Row) -> &String| {
        if rows.iter().all(|row| of(row) == of(rows[0])) { of(rows[0]).clone() } else { String::new() }
    };
    (row.name, row.op, row.device, row.shapes) =
        (agreed(|it| &it.name), agreed(|it| &it.op), agreed(|it| &it.device), agreed(|it| &it.shapes));
    row.labels = rows[0].labels.clone();
    row.labels.retain(|key, text| rows.iter().all(|row| row.labels.get(key) == Some(text)));
    row.calls = count(rows.iter().map(|row| row.calls));
    row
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
        // How the rows vary together is not known, so this is the most that their spread can be.
        value.run_stddev = parts.iter().map(|part| part.run_stddev).sum();
        row.values.insert(metric.name.clone(), value);
    }
    Ok(row)
}

/// Gives each row a new name, or leaves it alone with `None`. Rows with the same new name become one.
pub fn group(report: &mut Report, name_of: impl Fn(&Row) -> Option<String>) -> Result<()> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    let place = |(at, row)| {
        let entry = groups.entry(name_of(row).ok_or(at));
        let place = entry.index();
        entry.or_default().push(row);
        place
    };
    let places: Vec<_> = report.rows.iter().enumerate().map(place).collect();
    let fold = |(name, rows): (Result<String, usize>, Vec<&Row>)| {
        let mut row = fold_rows(&rows, &report.metrics)?;
        row.name = name.unwrap_or(row.name);
        Ok(row)
    };
    report.rows = groups.into_iter().map(fold).collect::<Result<_>>()?;
    report.calls.iter_mut().for_each(|call| call.row = places[call.row]);
    opmeter_core::derive(report);
    Ok(())
}

/// The spread over the runs of several parts, each given as its runs, sum and spread.
fn pooled(parts: &[(u64, f64, Option<f64>)]) -> Option<f64> {
    let runs = parts.iter().map(|part| part.0 as f64).sum::<f64>();
    let mean = parts.iter().map(|part| part.1).sum::<f64>() / runs;
    let squares = |&(runs, sum, spread): &(u64, f64, Option<f64>)| {
        let within = if runs > 1 { spread?.powi(2) * (runs - 1) as f64 } else { 0.0 };
        Some(within + runs as f64 * (sum / runs as f64 - mean).powi(2))
    };
    Some((parts.iter().filter(|part| part.0 > 0).map(squares).sum::<Option<f64>>()? / (runs - 1.0)).sqrt())
        .filter(|spread| spread.is_finite())
}

fn check_fit((first_name, first): &(String, &Report), (name, other): &(String, &Report)) -> Result<()> {
    let refuse = |why: String| fail!(Report, "cannot merge {first_name} and {name}: {why}");
    for key in ["executor", "model", "isolated", "overhead", "flush_cache"] {
        let [a, b] =
            [first, other].map(|report| report.configuration.get(key).map_or("not set".into(), crate::text::plain));
        if a != b {
            return refuse(format!("`{key}` is {a} in one and {b} in the other"));
        }
    }
    for (has, lacks, lacks_name) in [(first, other, name), (other, first, first_name)] {
        for metric in &has.metrics {
            let Some(twin) = lacks.metrics.iter().find(|twin| twin.name == metric.name) else {
                return refuse(format!("{lacks_name} has no metric `{}`", metric.name));
            };
            let meaning =
                |it: &Metric| (it.unit.clone(), it.scale, it.aggregation, it.expression.clone(), it.scope.clone());
            if metric.reason.is_none() && twin.reason.is_none() && meaning(metric) != meaning(twin) {
                return refuse(format!(
                    "`{}` differs in its unit, scale, aggregation, expression or scope",
                    metric.name
                ));
            }
        }
    }
    Ok(())
}

/// Merges reports, each with a name for errors. Runs and sums are added.
pub fn merge(named: Vec<(String, &Report)>) -> Result<Report> {
    let Some(first) = named.first() else { fail!(Report, "there is no report to merge") };
    named.iter().try_for_each(|other| check_fit(first, other))?;
    let reports: Vec<_> = named.iter().map(|(_, report)| *report).collect();
    if let [only] = reports[..] {
        return Ok(only.clone());
    }
    let mut merged = Report::default();
    for metric in &first.1.metrics {
        let counted =
            reports.iter().filter_map(|report| report.metric(&metric.name)).find(|twin| twin.reason.is_none());
        merged.metrics.push(counted.unwrap_or(metric).clone());
    }

    let mut rows = IndexMap::<_, Vec<(usize, &Row)>>::new();
    let mut last_run = 0;
    for (at, report) in reports.iter().enumerate() {
        let mut places = Vec::new();
        for row in &report.rows {
            let entry = rows.entry([&row.name, &row.op, &row.device, &row.shapes]);
            places.push(entry.index());
            entry.or_default().push((at, row));
        }
        let columns: Vec<_> =
            merged.metrics.iter().map(|metric| report.metrics.iter().position(|own| own.name == metric.name)).collect();
        for mut call in report.calls.iter().cloned() {
            (call.row, call.run) = (places[call.row], call.run.saturating_add(last_run));
            call.values = columns.iter().map(|&column| call.values[column?]).collect();
            merged.calls.push(call);
        }
        last_run = merged.calls.iter().map(|call| call.run).max().unwrap_or(0);
    }
    for parts in rows.values() {
        let mut row = common(&parts.iter().map(|part| part.1).collect::<Vec<_>>());
        for metric in &merged.metrics {
            row.values.insert(metric.name.clone(), merge_value(&reports, parts, metric)?);
        }
        merged.rows.push(row);
    }
    for metric in &merged.metrics {
        merged.totals.insert(metric.name.clone(), merge_total(&reports, &merged.rows, metric)?);
    }
    merged.dropped_calls = count(reports.iter().map(|report| report.dropped_calls));
    merged.notes =
        reports.iter().flat_map(|report| report.notes.clone()).collect::<indexmap::IndexSet<_>>().into_iter().collect();
    merged.configuration = merge_configuration(&reports);
    opmeter_core::derive(&mut merged);
    Ok(merged)
}

fn merge_value(reports: &[&Report], rows: &[(usize, &Row)], metric: &Metric) -> Result<Value> {
    let parts = || rows.iter().filter_map(|(at, row)| Some((*at, row.values.get(&metric.name)?)));
    let values: Vec<_> = parts().map(|part| part.1).collect();
    let mut value = add(&values)?;
    if value.sum.is_none() {
        return Ok(value);
    }
    // A report that lacks the row made no such call, so its runs count with a value of zero.
    let runs = |(at, report): (usize, &&Report)| match parts().find(|part| part.0 == at) {
        Some((_, own)) => (own.runs, own.self_sum.unwrap_or(0) as f64, own.run_stddev),
        None => (report.totals.get(&metric.name).map_or(0, |total| total.runs), 0.0, Some(0.0)),
    };
    let runs: Vec<_> = reports.iter().enumerate().map(runs).collect();
    value.runs = count(runs.iter().map(|part| part.0));
    value.run_stddev = pooled(&runs).filter(|_| metric.is_additive());
    if values.len() > 1 && values.iter().all(|value| !value.repeats.is_empty()) {
        let all = Value::of_repeats(values.iter().flat_map(|value| value.repeats.clone()).collect());
        (value.median, value.repeats) = (all.median, all.repeats);
    }
    Ok(value)
}

fn merge_total(reports: &[&Report], rows: &[Row], metric: &Metric) -> Result<Total> {
    let parts: Vec<_> = reports
        .iter()
        .filter_map(|report| report.totals.get(&metric.name))
        .filter(|total| total.status != Status::Missing)
        .collect();
    let mut total = Total::default();
    total.status = parts.iter().map(|part| part.status).max().unwrap_or(Status::Missing);
    total.runs = count(parts.iter().map(|part| part.runs));
    if metric.is_additive() && !parts.is_empty() {
        total.sum = sum(parts.iter().map(|part| part.sum))?;
        total.unattributed = sum(parts.iter().map(|part| part.unattributed))?;
        total.overhead = sum(parts.iter().map(|part| part.overhead))?;
        total.run_stddev = pooled(
            &parts.iter().map(|part| (part.runs, part.sum.unwrap_or(0) as f64, part.run_stddev)).collect::<Vec<_>>(),
        );
    } else if metric.aggregation != Aggregation::None {
        total.value = add(&rows.iter().map(|row| &row.values[&metric.name]).collect::<Vec<_>>())?
            .figure(metric)
            .map(|it| it / metric.step());
    }
    total.status = if total.sum.is_some() || total.value.is_some() { total.status } else { Status::Missing };
    Ok(total)
}

fn merge_configuration(reports: &[&Report]) -> IndexMap<String, serde_json::Value> {
    let mut merged = IndexMap::new();
    for key in reports.iter().flat_map(|report| report.configuration.keys()).map(String::as_str).chain(["merged"]) {
        let values = || reports.iter().filter_map(|report| report.configuration.get(key));
        let distinct: indexmap::IndexSet<_> = values().map(crate::text::plain).collect();
        let value = match key {
            "runs" | "repeat" => count(values().filter_map(serde_json::Value::as_u64)).into(),
            "merged" => count(
                reports.iter().map(|report| report.configuration.get(key).and_then(|it| it.as_u64()).unwrap_or(1)),
            )
            .into(),
            _ if distinct.len() == 1 => values().next().cloned().unwrap_or_default(),
            _ => Vec::from_iter(distinct).join(" | ").into(),
        };
        merged.insert(key.to_string(), value);
    }
    merged.sort_keys();
    merged
}
