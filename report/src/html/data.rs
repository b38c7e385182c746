//! The JSON that the page draws from. `script/report.js` reads it.

use super::rows::{PageMetric, PageRow, is_shown};
use super::runs::{PageRun, kept_runs};
use crate::findings;
use crate::phases::weight;
use crate::phases::{is_sweep, label, model_name, phase_name};
use crate::table::unprofiled_run;
use crate::text::{left_out, plain, primary, unprofiled};
use crate::tokens;
use crate::view::View;
use indexmap::IndexMap;
use opmeter_core::report::{Finding, Metric, ModelPhase, Peaks, Report, Row, Runs, Total, WALL_CLOCK};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<'a> {
    whole: Section,
    /// Empty unless there are several.
    phases: Vec<Phase<'a>>,
    is_sweep: bool,
    opens_on_whole: bool,
    /// The place of the metric that the page leads with.
    lead: Option<usize>,
    /// What `--sort` gave: a metric's name, `median` or `p99`.
    sort: Option<&'a str>,
    filters: String,
    findings: Vec<Finding>,
    has_changed_rows: bool,
    peaks: &'a [Peaks],
    kept_runs: Vec<PageRun>,
    notes: &'a [String],
    configuration: Vec<(&'a str, String)>,
}

/// What the charts and the table are drawn from, for the whole report or for one phase.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Section {
    metrics: Vec<PageMetric>,
    rows: Vec<PageRow>,
    counted_runs: Option<u64>,
    left_out: String,
    unprofiled: Option<String>,
    /// A line for each of its phases that has tokens.
    tokens: Vec<String>,
    threads: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Phase<'a> {
    #[serde(flatten)]
    section: Section,
    model: &'a str,
    phase: &'a str,
    label: String,
    weight: Option<f64>,
    unprofiled_run: Option<f64>,
}

impl<'a> Page<'a> {
    pub fn of(report: &'a Report, view: &'a View) -> Self {
        let mut whole = Section::of(&report.metrics, &report.rows, &report.totals, report.runs);
        let first_threads = report.phases.first().and_then(|phase| phase.threads);
        whole.threads = first_threads.filter(|_| report.phases.iter().all(|phase| phase.threads == first_threads));
        whole.tokens = report.phases.iter().filter_map(|phase| tokens::line(report, phase)).collect();
        let phases = if report.phases.len() > 1 { &report.phases[..] } else { &[] };
        let lead = primary(report).map(|lead| &report.metrics[lead].name);
        let sort = view.sort.as_deref();
        Self {
            whole,
            phases: phases.iter().map(|phase| Phase::of(report, phase)).collect(),
            is_sweep: is_sweep(report),
            opens_on_whole: view.is_by_runs(),
            lead: report.metrics.iter().filter(|metric| is_shown(metric)).position(|metric| Some(&metric.name) == lead),
            sort: sort.and_then(|name| report.metric(name)).map(|metric| metric.name.as_str()).or(sort),
            filters: view.filters_in_words(),
            findings: findings::stored_or_computed(report).into_owned(),
            has_changed_rows: report.has_changed_rows,
            peaks: &report.peaks,
            kept_runs: kept_runs(report),
            notes: &report.notes,
            configuration: report.configuration.iter().map(|(key, value)| (key.as_str(), plain(value))).collect(),
        }
    }
}

impl Section {
    fn of(metrics: &[Metric], rows: &[Row], totals: &IndexMap<String, Total>, runs: Option<Runs>) -> Self {
        let shown = metrics.iter().zip(totals.values()).filter(|(metric, _)| is_shown(metric));
        Self {
            metrics: shown.map(|(metric, total)| PageMetric::of(metric, total)).collect(),
            rows: rows.iter().map(|row| PageRow::of(row, metrics, totals)).collect(),
            counted_runs: runs.map(|runs| runs.counted),
            left_out: runs.map(left_out).unwrap_or_default().join(", "),
            unprofiled: totals.get(WALL_CLOCK).and_then(unprofiled),
            tokens: Vec::new(),
            threads: None,
        }
    }
}

impl<'a> Phase<'a> {
    fn of(report: &Report, phase: &'a ModelPhase) -> Self {
        let section = Section::of(&report.metrics, &phase.rows, &phase.totals, Some(phase.runs));
        Self {
            section: Section { threads: phase.threads, tokens: Vec::from_iter(tokens::line(report, phase)), ..section },
            model: model_name(phase),
            phase: phase_name(phase),
            label: label(phase),
            weight: primary(report).and_then(|lead| weight(phase, lead)),
            unprofiled_run: unprofiled_run(phase),
        }
    }
}
