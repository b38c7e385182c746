//! From the threads' statistics to a report.

mod frame;
mod values;
mod work;

pub use frame::{Explainer, empty_report, explained, finish};
pub use values::{blank_row, confidence};
pub use work::add_work;

use crate::cpus::{ALL_CPUS, usable_threads};
use crate::executor::Counting;
use crate::lock::lock;
use crate::note::Note;
use crate::report::{ALTERNATIVES, ModelPhase, OTHER_SHAPES, Report, RowKey, Runs};
use crate::session::Session;
use crate::site::{SiteData, SiteId, SiteMap};
use crate::stats::{Kept, PhaseId, Stats, ThreadStats};
use crate::work::is_stated;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use values::Summary;
use work::{LiveBytes, live_bytes};

/// What a report holds beside its rows and totals.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The single calls and runs that were kept.
    pub has_kept_calls: bool,
    /// The distributions with which medians survive a merge. `Report::drop_distributions` takes them out.
    pub is_mergeable: bool,
}

/// The runs that have ended, on all threads.
pub fn report(session: &Session, detail: Detail) -> Report {
    let columns = session.plan.columns.len();
    let mut merged = ThreadStats::new(columns);
    let all = lock(&session.stats);
    let merge = if detail.has_kept_calls { ThreadStats::merge } else { ThreadStats::merge_phases };
    merge(&mut merged, &all.of_exited_threads);
    for stats in &all.of_live_threads {
        merge(&mut merged, &lock(stats));
    }
    drop(all);
    // After the statistics, so that every site and phase in them is here too.
    let sites = lock(&session.sites).all();
    let mut report = empty_report(session);
    let accounts = account_for_runs(session, &mut merged, &mut report);

    let counted_runs = report.runs.map_or(0, |runs| runs.counted);
    let is_watched = session.executor.counting.is_of_runs() && counted_runs > 0;
    let cpu_wait = is_watched.then(|| session.waiting.share(counted_runs)).flatten();

    let mut whole: Option<Stats> = None;
    let mut whole_live = LiveBytes::new();
    let mut phase_places = vec![0; accounts.len()];
    for (id, mut phase) in accounts.into_iter().enumerate() {
        let stats = merged.phases.remove(&PhaseId(id)).unwrap_or_else(|| Stats::new(columns));
        let facts = lock(&session.models).get(&phase.model).cloned().unwrap_or_default();
        phase.threads = threads_in_use(session, &report, facts.threads);
        phase.cpu_wait = cpu_wait;
        phase.tokens = (stats.tokens > 0).then_some(stats.tokens);
        let called = Vec::from_iter(stats.called_rows().map(|(_, calls)| calls));
        let live = facts.flow.map(|flow| live_bytes(&flow, &called, &sites, stats.counted_runs)).unwrap_or_default();
        let Summary { rows, totals, .. } =
            Summary::of(&stats, &session.plan, &report.metrics, &sites, &live, detail.is_mergeable);
        for (site, bytes) in live {
            whole_live.entry(site).and_modify(|sum| sum.add(&bytes)).or_insert(bytes);
        }
        match &mut whole {
            Some(whole) => whole.merge(&stats),
            None => whole = Some(stats),
        }
        (phase.rows, phase.totals) = (rows, totals);
        phase_places[id] = report.phases.len();
        if phase.runs != Runs::default() || !phase.rows.is_empty() {
            report.phases.push(phase);
        }
    }
    let whole = whole.unwrap_or_else(|| Stats::new(columns));
    let Summary { rows, totals, row_sites } =
        Summary::of(&whole, &session.plan, &report.metrics, &sites, &whole_live, detail.is_mergeable);
    (report.rows, report.totals) = (rows, totals);
    name_models(&mut report);
    drop_shared_ranges(&mut report.phases);
    note_overflow(&row_sites, &sites, &mut report);
    add_kept(merged.kept, &row_sites, &phase_places, &mut report);
    finish(report)
}

/// How many threads a call can have at once: those of its model, or else those of the configuration. A pool whose size
/// is not a number has one for each CPU.
fn threads_in_use(session: &Session, report: &Report, of_model: Option<u64>) -> Option<u32> {
    if matches!(session.executor.counting, Counting::Not { .. }) {
        return None;
    }
    let configured = report.configuration.get("threads").map(|threads| threads.as_u64().unwrap_or(ALL_CPUS));
    of_model.or(configured).map(usable_threads)
}

/// Says what became of every run, and marks the statistics of the phases that are in doubt.
/// Returns each phase, in the order of their ids, with its runs but no rows yet.
fn account_for_runs(session: &Session, merged: &mut ThreadStats, report: &mut Report) -> Vec<ModelPhase> {
    let passes = session.plan.passes.len();
    let any_counted = merged.phases.values().any(|stats| stats.counted_runs > 0);
    let schedule = lock(&session.schedule);
    let (mut phases, mut all_runs, mut most_warmups) = (Vec::new(), Runs::default(), 0);
    for (id, scheduled) in schedule.phases().iter().enumerate() {
        let stats = merged.of_phase(PhaseId(id));
        // A run may have ended since the statistics were merged. The report holds only those that are in them.
        let runs = Runs { counted: stats.counted_runs, ..scheduled.rotation.runs };
        all_runs += runs;
        most_warmups = most_warmups.max(scheduled.rotation.warmups_done);

        // Calls outside runs are exact as sums. Beside runs they inflate the value of one, and passes miss them.
        if !scheduled.doubts.is_empty() || stats.has_calls_outside_runs && (any_counted || passes > 1) {
            stats.mark_estimated();
        }
        if stats.has_worker_calls {
            Note::WorkerCalls.add_to(report);
        }
        if stats.has_calls_outside_runs {
            Note::CallsOutsideRuns.add_to(report);
        }
        if scheduled.rotation.lacks_a_pass() {
            Note::PassWithoutRun { passes }.add_to(report);
        }
        if runs.counted == 0 && runs != Runs::default() {
            Note::NoRunCounted.add_to(report);
        }
        for doubt in &scheduled.doubts {
            doubt.add_to(report);
        }
        phases.push(ModelPhase {
            model: scheduled.model.clone(),
            phase: scheduled.phase.clone(),
            runs,
            ..ModelPhase::default()
        });
    }
    if schedule.is_past_the_limit() {
        Note::TooManyPhases.add_to(report);
    }

    report.runs = Some(all_runs);
    report.configuration.insert("runs".into(), all_runs.counted.div_ceil(passes as u64).into());
    report.configuration.insert("warmup".into(), most_warmups.into());
    if passes > 1 {
        report.configuration.insert("passes".into(), passes.into());
    }
    if let Some(sample) = session.settings.sample.filter(|&sample| sample > 1 && all_runs.unsampled > 0) {
        report.configuration.insert("sample".into(), sample.into());
    }
    phases
}

/// Puts the names of the models that ran into the configuration, unless a front end has named the model there.
fn name_models(report: &mut Report) {
    let models: BTreeSet<_> = report.phases.iter().map(|phase| &*phase.model).filter(|name| !name.is_empty()).collect();
    if !models.is_empty() {
        report.configuration.entry("model".into()).or_insert(Vec::from_iter(models).join(ALTERNATIVES).into());
    }
}

/// An overflow row has one range for all phases, which describes a phase only if no other has that row.
fn drop_shared_ranges(phases: &mut [ModelPhase]) {
    let mut phases_with = HashMap::<RowKey, usize>::new();
    for row in phases.iter().flat_map(|phase| &phase.rows).filter(|row| row.shapes == OTHER_SHAPES) {
        *phases_with.entry(row.key()).or_default() += 1;
    }
    for row in phases.iter_mut().flat_map(|phase| &mut phase.rows).filter(|row| row.shapes == OTHER_SHAPES) {
        if phases_with[&row.key()] > 1 {
            row.shape_range.clear();
        }
    }
}

fn note_overflow(row_sites: &[SiteId], sites: &[Arc<SiteData>], report: &mut Report) {
    if row_sites.contains(&SiteId::OTHER_ROWS) {
        Note::TooManyNames.add_to(report);
    }
    if row_sites.iter().any(|&site| site != SiteId::OTHER_ROWS && sites[site.0].is_overflow()) {
        Note::TooManyShapes.add_to(report);
    }
}

/// Moves the single calls and runs into the report, where they point to its rows and phases by place.
fn add_kept(mut kept: Kept, row_sites: &[SiteId], phase_places: &[usize], report: &mut Report) {
    let mut row_places = SiteMap::default();
    for (place, &site) in row_sites.iter().enumerate() {
        row_places.insert(site, place);
    }
    let is_work = |&place: &usize| is_stated(&report.metrics[place]) && report.metrics[place].is_additive();
    let of_work = Vec::from_iter((0..report.metrics.len()).filter(is_work));
    for call in &mut kept.calls {
        call.row = row_places.get(SiteId(call.row)).unwrap_or(0);
        call.phase = phase_places[call.phase];
        for &metric in &of_work {
            // A metric of work has a median where every call of the row does the same.
            call.values[metric] = report.rows[call.row].values[metric].median.map(|amount| amount.to_f64() as i64);
        }
    }
    for run in &mut kept.runs {
        run.phase = phase_places[run.phase];
    }
    if kept.dropped_calls > 0 {
        Note::CallsDropped { kept: kept.calls.len(), dropped: kept.dropped_calls }.add_to(report);
    }
    (report.calls, report.kept_runs, report.dropped_calls) = (kept.calls, kept.runs, kept.dropped_calls);
}
