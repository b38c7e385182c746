//! From statistics to a report.

use crate::plan::Column;
use crate::report::{Aggregation, Metric, Number, Report, Row, Status, Total, Value};
use crate::session::{Session, lock};
use crate::sites::{RUN, SiteData};
use crate::stats::{Cell, Stats, Tally, stddev};
use opmeter_sdk::host::{ESTIMATED, SIMULATED};

pub fn report(session: &Session) -> Report {
    let plan = &session.plan;
    let mut stats = Stats::new(plan.columns.len());
    lock(&session.stats).iter().for_each(|thread| stats.merge(&lock(thread)));
    let sites = lock(&session.sites).all.clone();
    let mut report = frame(session);
    if lock(&session.schedule).has_orphans {
        stats.cells.iter_mut().filter(|cell| cell.has_loose_calls).for_each(|cell| cell.tally.marks |= ESTIMATED);
        report.notes.push(
            "a run failed after other threads' calls had joined it; those still count, so their rows are estimates"
                .into(),
        );
    }

    let mut row_of = vec![0; stats.calls.len()];
    for (site, &(calls, _)) in sites.iter().zip(&stats.calls).filter(|(site, calls)| site.id != RUN && calls.0 > 0) {
        row_of[site.id] = report.rows.len();
        let mut row = blank_row(site, calls, &report.metrics);
        for (column, cell) in plan.columns.iter().zip(stats.row(site.id)) {
            row.values[column.metric] = value(cell, stats.runs[column.index], &report.metrics[column.metric]);
        }
        report.rows.push(row);
        add_notes(&mut report, site.overflow_note());
    }
    for column in &plan.columns {
        report.totals[column.metric] = total(&stats, column, &report.metrics[column.metric]);
    }
    if stats.row(RUN).iter().any(|cell| cell.has_loose_calls) {
        add_notes(
            &mut report,
            ["some calls were made on a thread with no open run; they are added to the total".into()],
        );
    }
    report.calls = stats.kept;
    report.calls.iter_mut().for_each(|call| call.row = row_of[call.row]);
    report.dropped_calls = stats.dropped;
    if stats.dropped > 0 {
        let note = format!(
            "{} calls were kept, and {} more were dropped; the rows count them all",
            report.calls.len(),
            stats.dropped
        );
        report.notes.push(note);
    }
    describe_runs(session, &mut report);
    finish(report)
}

/// Adds the derived metrics, and gives the configuration the order that it has after saving and loading.
pub fn finish(mut report: Report) -> Report {
    report.configuration.sort_keys();
    crate::derive(&mut report);
    report
}

/// A report with everything but its rows, whose totals are all missing.
pub fn frame(session: &Session) -> Report {
    let plan = &session.plan;
    let mut report = Report {
        metrics: plan.metrics.clone(),
        configuration: lock(&session.configuration).clone(),
        ..Report::default()
    };
    let executor = lock(&session.executor_overhead);
    for (column, overhead) in plan.columns.iter().zip(lock(&session.overhead).iter()) {
        let metric = &mut report.metrics[column.metric];
        let overhead = executor.get(&metric.name).or(overhead.as_ref());
        metric.overhead = overhead.map(|overhead| overhead.inside);
        metric.parent_overhead = overhead.map(|overhead| overhead.outside);
    }
    let missing = Total { status: Status::Missing, ..Total::default() };
    report.totals = plan.metrics.iter().map(|metric| (metric.name.clone(), missing.clone())).collect();
    report.configuration.insert("machine".into(), machine().into());
    for (collector, options) in &session.settings.collectors {
        report
            .configuration
            .extend(options.iter().map(|(key, value)| (format!("{collector}.{key}"), value.as_str().into())));
    }

    let mut unavailable = indexmap::IndexMap::<_, Vec<_>>::new();
    for metric in &plan.metrics {
        if let Some(reason) = &metric.reason {
            unavailable.entry(reason).or_default().push(&*metric.name);
        }
    }
    add_notes(&mut report, unavailable.iter().map(|(reason, names)| format!("{} n/a: {reason}", names.join(", "))));
    add_notes(
        &mut report,
        plan.notes.iter().cloned().chain(plan.members.iter().flat_map(|member| member.instance.notes())),
    );
    add_notes(&mut report, lock(&session.notes).iter().cloned());
    add_notes(&mut report, lock(&session.run_notes).iter().cloned());
    report
}

fn add_notes(report: &mut Report, notes: impl IntoIterator<Item = String>) {
    for note in notes {
        if !report.notes.contains(&note) {
            report.notes.push(note);
        }
    }
}

fn describe_runs(session: &Session, report: &mut Report) {
    let schedule = lock(&session.schedule);
    let (passes, all) = (schedule.done.len(), schedule.done.iter().sum::<u64>());
    report.configuration.insert("runs".into(), all.div_ceil(passes as u64).into());
    report.configuration.insert("warmup".into(), schedule.warmups_done.into());
    if passes > 1 {
        report.configuration.insert("passes".into(), passes.into());
    }
    if passes > 1 && schedule.done.contains(&0) && !report.rows.is_empty() {
        report.notes.push(format!(
            "these metrics need {passes} runs, one for each pass; those of a pass that got no run are missing"
        ));
    }
    if all == 0 && schedule.warmups_done > 0 {
        report.notes.push("no run has ended since the warm-up, or since the last reset".into());
    }
}

fn machine() -> &'static str {
    static MACHINE: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let about = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = about.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        format!("{} ({cpus} CPUs)", model.map_or(std::env::consts::ARCH, |(_, model)| model.trim()))
    });
    &MACHINE
}

pub fn blank_row(site: &SiteData, calls: u64, metrics: &[Metric]) -> Row {
    let [name, op, device, shapes] = site.key.clone();
    let values = metrics.iter().map(|metric| (metric.name.clone(), Value::missing())).collect();
    Row { name, op, device, shapes, calls, values, ..Row::default() }
}

pub fn status(tally: &Tally) -> (Status, Option<f64>) {
    let coverage = (tally.calls as f64 - tally.uncovered) / (tally.calls + tally.missing) as f64;
    match () {
        () if tally.calls == 0 => (Status::Missing, None),
        () if tally.marks & ESTIMATED != 0 || tally.missing > 0 => {
            (Status::Estimated, Some(coverage).filter(|&part| part < 1.0))
        }
        () if tally.marks & SIMULATED != 0 => (Status::Simulated, None),
        () => (Status::Exact, None),
    }
}

fn overhead(tally: &Tally, metric: &Metric) -> Option<i64> {
    Some((tally.calls as f64 * metric.overhead? + tally.children as f64 * metric.parent_overhead?).round() as i64)
}

fn value(cell: &Cell, runs: u64, metric: &Metric) -> Value {
    let tally = &cell.tally;
    let (status, coverage) = status(tally);
    if status == Status::Missing {
        return Value::missing();
    }
    let quantile = |part| cell.sketch.quantile(part).map(|value| Number::Int(value.clamp(tally.min, tally.max)));
    Value {
        status,
        coverage,
        runs: runs.max(1),
        calls: tally.calls,
        sum: Some(tally.sum),
        self_sum: metric.is_additive().then_some(tally.own()),
        overhead: overhead(tally, metric),
        run_stddev: stddev(runs, tally.own(), cell.squares).filter(|_| metric.is_additive() && !cell.has_loose_calls),
        min: Some(Number::Int(tally.min)),
        max: Some(Number::Int(tally.max)),
        mean: Some(tally.sum as f64 / tally.calls as f64),
        median: quantile(0.5),
        p99: quantile(0.99),
        ..Value::default()
    }
}

fn total(stats: &Stats, column: &Column, metric: &Metric) -> Total {
    let mut all = Tally::default();
    (0..stats.calls.len()).for_each(|site| all.add(&stats.row(site)[column.index].tally));
    let run = &stats.row(RUN)[column.index];
    let runs = stats.runs[column.index];
    let is_whole = column.is_nested && run.tally.calls > 0 && !run.has_loose_calls;
    let mut total = Total { status: status(if is_whole { &run.tally } else { &all }).0, ..Total::default() };
    if total.status == Status::Missing {
        return total;
    }
    total.runs = runs.max(1);
    if !metric.is_additive() {
        total.value = Some(combined(&all, metric));
        return total;
    }
    Total {
        sum: Some(all.own()),
        unattributed: Some(run.tally.own()),
        overhead: overhead(&run.tally, metric),
        run_stddev: stddev(runs, all.own(), run.squares).filter(|_| !run.has_loose_calls),
        ..total
    }
}

/// The value of a metric that is not additive.
fn combined(tally: &Tally, metric: &Metric) -> f64 {
    match metric.aggregation {
        Aggregation::Min => tally.min as f64,
        Aggregation::Max => tally.max as f64,
        _ => tally.sum as f64 / tally.calls as f64,
    }
}
