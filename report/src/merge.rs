//! Merging reports from several processes or machines.

use crate::combine::{Part, count, join};
use crate::findings;
use crate::phases::{phases_or_whole, total_runs};
use indexmap::{IndexMap, IndexSet};
use opmeter_core::report::{ALTERNATIVES, Metric, ModelPhase, Report, Row, RowKey};
use opmeter_core::work::is_of_work;
use opmeter_core::{Result, derive, fail, mark_estimates};
use std::collections::{BTreeSet, HashSet};

/// A report, with what errors call it.
pub struct NamedReport<'a> {
    /// Such as the name of its file.
    pub name: String,
    /// The report.
    pub report: &'a Report,
}

/// Merges reports. Runs and sums are added, for each model and phase and in all.
pub fn merge(named: &[NamedReport<'_>]) -> Result<Report> {
    let Some(first) = named.first() else { fail!(Report, "there is no report to merge") };
    for other in named {
        check_fit(first, other)?;
    }
    let reports: Vec<_> = named.iter().map(|named| named.report).collect();
    let mut merged = add_up(&reports)?;
    if reports.len() > 1 && reports.iter().any(|report| report.has_changed_rows) {
        (merged.has_changed_rows, merged.findings) = (true, Some(Vec::new()));
        merged
            .notes
            .push("there are no findings, since a view had changed the rows of a report that was merged".into());
    } else if reports.len() > 1 && reports.iter().any(|report| report.findings.is_some()) {
        merged.findings = Some(findings::compute(&merged));
    }
    note_namesakes(&reports, &mut merged);
    Ok(merged)
}

/// Merges the parts of one job, such as its processes. They may be of different models and executors. The findings
/// are left to the caller.
pub fn merge_parts(parts: &[Report]) -> Result<Report> {
    let mut merged = add_up(&Vec::from_iter(parts))?;
    merged.configuration.shift_remove("merged");
    merged.drop_distributions();
    Ok(merged)
}

fn add_up(reports: &[&Report]) -> Result<Report> {
    if let [only] = reports[..] {
        return Ok(only.clone());
    }
    let mut merged = Report::default();
    // The hooks' cost is taken from the first that has one. A process that only loads data has other threads.
    let mut with_runs_first = reports.to_vec();
    with_runs_first.sort_by_key(|report| report.runs.is_some_and(|runs| runs.counted == 0));
    for metric in with_runs_first.iter().flat_map(|report| &report.metrics) {
        match merged.metrics.iter_mut().find(|known| known.name == metric.name) {
            Some(known) if known.reason.is_some() && metric.reason.is_none() => *known = metric.clone(),
            // Only a part that has had runs is calibrated.
            Some(known) if known.overhead.is_none() && metric.overhead.is_some() => *known = metric.clone(),
            Some(_) => (),
            None => merged.metrics.push(metric.clone()),
        }
    }
    // Work that only some of the reports have, as beside an older one, would give rates for the wrong runs.
    let all_metrics = merged.metrics.len();
    merged.metrics.retain(|metric| !is_of_work(metric) || reports.iter().all(|it| it.metric(&metric.name).is_some()));

    let joined = join(&reports.iter().map(|&report| Part::from(report)).collect::<Vec<_>>(), &merged.metrics)?;
    let phase_places = merge_phases(reports, &mut merged)?;
    for (report, phase_places) in reports.iter().zip(&phase_places) {
        add_kept(report, &joined.rows, phase_places, &mut merged);
    }
    merged.rows = joined.rows.into_values().collect();
    merged.totals = joined.totals;
    merged.dropped_calls = count(reports.iter().map(|report| report.dropped_calls));
    let notes: IndexSet<_> = reports.iter().flat_map(|report| report.notes.clone()).collect();
    merged.notes = notes.into_iter().collect();
    note_differing_descriptions(reports, &mut merged);
    if merged.metrics.len() < all_metrics {
        merged.notes.push("metrics of work that only some of the reports have are left out".into());
    }
    for peaks in reports.iter().flat_map(|report| &report.peaks) {
        if !merged.peaks.contains(peaks) {
            merged.peaks.push(peaks.clone());
        }
    }
    merged.cpu_wait = reports.iter().filter_map(|report| report.cpu_wait).reduce(f64::max);
    merged.configuration = merge_configuration(reports);
    mark_estimates(&mut merged);
    derive(&mut merged);
    Ok(merged)
}

/// Both descriptions, if two reports' metrics of one name say that they counted different things.
pub(crate) fn differing_descriptions<'a>(a: &'a Metric, b: &'a Metric) -> Option<[&'a str; 2]> {
    let descriptions = [a.description.as_deref()?, b.description.as_deref()?];
    (a.reason.is_none() && b.reason.is_none() && descriptions[0] != descriptions[1]).then_some(descriptions)
}

/// One name can mean different things on two CPUs. The sum is then described as both.
fn note_differing_descriptions(reports: &[&Report], merged: &mut Report) {
    for metric in &mut merged.metrics {
        let mut twins = reports.iter().filter_map(|report| report.metric(&metric.name));
        let Some([one, other]) = twins.find_map(|twin| differing_descriptions(metric, twin)) else { continue };
        merged.notes.push(format!("`{}` adds up \"{one}\" and \"{other}\"", metric.name));
        metric.description = Some("Different things in the reports that were merged".into());
    }
}

fn check_fit(first: &NamedReport<'_>, other: &NamedReport<'_>) -> Result<()> {
    let refuse = |why: String| fail!(Report, "cannot merge {} and {}: {why}", first.name, other.name);
    for key in ["executor", "isolated", "overhead", "flush_cache"] {
        let [a, b] = [first, other]
            .map(|named| named.report.configuration.get(key).map_or("not set".into(), crate::text::plain));
        if a != b {
            return refuse(format!("`{key}` is {a} in one and {b} in the other"));
        }
    }
    let [a, b] = [first, other].map(|named| models_of(named.report));
    // TVM's models are the functions of one executable, and each process may call other ones.
    let names_functions = first.report.configuration.get("executor").is_some_and(|executor| executor == "tvm");
    if !a.is_empty() && !b.is_empty() && a.is_disjoint(&b) && !names_functions {
        let [a, b] = [a, b].map(|models| Vec::from_iter(models).join(ALTERNATIVES));
        return refuse(format!("`model` is {a} in one and {b} in the other"));
    }
    for (one, another) in [(first, other), (other, first)] {
        for metric in &one.report.metrics {
            let Some(twin) = another.report.metrics.iter().find(|twin| twin.name == metric.name) else {
                if is_of_work(metric) {
                    continue;
                }
                return refuse(format!("{} has no metric `{}`", another.name, metric.name));
            };
            if metric.reason.is_none() && twin.reason.is_none() && !means_the_same(metric, twin) {
                return refuse(format!(
                    "`{}` differs in its unit, scale, aggregation, expression or scope",
                    metric.name
                ));
            }
        }
    }
    Ok(())
}

/// The models that a report's configuration names.
fn models_of(report: &Report) -> BTreeSet<String> {
    let names = report.configuration.get("model").map(crate::text::plain).unwrap_or_default();
    names.split(ALTERNATIVES).filter(|name| !name.is_empty()).map(String::from).collect()
}

/// Many files are called `model.onnx`, so one name in two reports does not prove that they are of one model.
fn note_namesakes(reports: &[&Report], merged: &mut Report) {
    let mut first_calls = IndexMap::<(&str, &str), HashSet<(&str, &str)>>::new();
    for phase in reports.iter().flat_map(|report| &report.phases) {
        if phase.model.is_empty() || phase.rows.is_empty() {
            continue;
        }
        let calls: HashSet<_> = phase.rows.iter().map(|row| (&*row.name, &*row.op)).collect();
        if *first_calls.entry((&phase.model, &phase.phase)).or_insert_with(|| calls.clone()) != calls {
            let note = format!(
                "`{}` ran different operators in the reports that were merged; if they are of different models, keep them apart",
                phase.model
            );
            merged.notes.retain(|known| *known != note);
            merged.notes.push(note);
        }
    }
}

fn means_the_same(a: &Metric, b: &Metric) -> bool {
    a.unit == b.unit
        && a.scale == b.scale
        && a.aggregation == b.aggregation
        && a.expression == b.expression
        && a.scope == b.scope
}

/// Merges the phases of the same model and name. Returns, for each report, the new place of each of its phases.
fn merge_phases(reports: &[&Report], merged: &mut Report) -> Result<Vec<Vec<usize>>> {
    if reports.iter().all(|report| report.runs.is_none()) {
        return Ok(vec![Vec::new(); reports.len()]);
    }
    let phases_of_reports: Vec<_> = reports.iter().map(|report| phases_or_whole(report)).collect();
    let mut alike = IndexMap::<(&str, &str), Vec<&ModelPhase>>::new();
    let mut places = Vec::new();
    for phases in &phases_of_reports {
        let mut own_places = Vec::new();
        for phase in phases.iter() {
            let entry = alike.entry((&phase.model, &phase.phase));
            own_places.push(entry.index());
            entry.or_default().push(phase);
        }
        places.push(own_places);
    }
    for ((model, name), members) in alike {
        let joined = join(&members.iter().map(|&phase| Part::from(phase)).collect::<Vec<_>>(), &merged.metrics)?;
        let mut phase = ModelPhase::default();
        (phase.model, phase.phase) = (model.into(), name.into());
        phase.threads = members[0].threads.filter(|&threads| members.iter().all(|it| it.threads == Some(threads)));
        phase.cpu_wait = mean_cpu_wait(&members);
        phase.tokens = tokens_of(&members);
        phase.runs = total_runs(members);
        phase.rows = joined.rows.into_values().collect();
        phase.totals = joined.totals;
        merged.phases.push(phase);
    }
    merged.runs = Some(total_runs(&merged.phases));
    Ok(places)
}

/// `None` unless they are known for every counted run.
fn tokens_of(phases: &[&ModelPhase]) -> Option<u64> {
    let mut sum = 0u64;
    for phase in phases.iter().filter(|phase| phase.runs.counted > 0) {
        sum = sum.checked_add(phase.tokens?)?;
    }
    (sum > 0).then_some(sum)
}

/// Over the runs of those that have one.
fn mean_cpu_wait(phases: &[&ModelPhase]) -> Option<f64> {
    let (mut sum, mut runs) = (0.0, 0.0);
    for phase in phases {
        if let Some(share) = phase.cpu_wait {
            sum += share * phase.runs.counted as f64;
            runs += phase.runs.counted as f64;
        }
    }
    (runs > 0.0).then(|| sum / runs)
}

/// Adds a report's single calls and runs, numbered after those that `merged` has already.
fn add_kept(report: &Report, rows: &IndexMap<RowKey, Row>, phase_places: &[usize], merged: &mut Report) {
    let numbers = merged.calls.iter().map(|call| call.run).chain(merged.kept_runs.iter().map(|run| run.run));
    let last_run = numbers.max().unwrap_or(0);
    let row_places: Vec<_> = report.rows.iter().map(|row| rows.get_index_of(&row.key()).unwrap_or(0)).collect();
    let columns: Vec<_> =
        merged.metrics.iter().map(|metric| report.metrics.iter().position(|own| own.name == metric.name)).collect();
    let in_merged_order = |values: &[Option<i64>]| columns.iter().map(|&column| values[column?]).collect();
    let phase_place = |phase: usize| phase_places.get(phase).copied().unwrap_or(0);
    for mut call in report.calls.iter().cloned() {
        call.row = row_places[call.row];
        call.run = call.run.saturating_add(last_run);
        call.phase = phase_place(call.phase);
        call.values = in_merged_order(&call.values);
        merged.calls.push(call);
    }
    for mut run in report.kept_runs.iter().cloned() {
        run.run = run.run.saturating_add(last_run);
        run.phase = phase_place(run.phase);
        run.values = in_merged_order(&run.values);
        merged.kept_runs.push(run);
    }
}

fn merge_configuration(reports: &[&Report]) -> IndexMap<String, serde_json::Value> {
    let mut merged = IndexMap::new();
    for key in reports.iter().flat_map(|report| report.configuration.keys()).map(String::as_str).chain(["merged"]) {
        let values = || reports.iter().filter_map(|report| report.configuration.get(key));
        let distinct: IndexSet<_> = values().map(crate::text::plain).collect();
        let value = match key {
            "runs" | "repeat" => count(values().filter_map(serde_json::Value::as_u64)).into(),
            "merged" => count(
                reports.iter().map(|report| report.configuration.get(key).and_then(|it| it.as_u64()).unwrap_or(1)),
            )
            .into(),
            "model" => {
                let models: BTreeSet<_> = reports.iter().flat_map(|report| models_of(report)).collect();
                Vec::from_iter(models).join(ALTERNATIVES).into()
            }
            _ if distinct.len() == 1 => values().next().cloned().unwrap_or_default(),
            _ => Vec::from_iter(distinct).join(ALTERNATIVES).into(),
        };
        merged.insert(key.to_string(), value);
    }
    merged.sort_keys();
    merged
}
