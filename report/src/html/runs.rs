//! The runs that the page's timeline can show.

use crate::trace::timed_calls;
use indexmap::IndexMap;
use opmeter_core::report::{Report, Row, RowKey, WALL_CLOCK};
use serde::Serialize;
use std::collections::HashMap;

/// A run whose calls were kept. Times are in nanoseconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageRun {
    /// The place of the phase whose rows its calls point to. `None` where they point to those of the whole report.
    phase: Option<usize>,
    #[serde(skip)]
    start: i64,
    duration: i64,
    /// Whether the limit on kept calls was reached in this run or right after it.
    may_lack_calls: bool,
    /// In the order in which they began.
    calls: Vec<PageCall>,
}

/// Its row's place, its start within the run, its duration, its thread and its depth. An array keeps the page small.
type PageCall = (usize, i64, i64, u64, u32);

fn places_of(rows: &[Row]) -> HashMap<RowKey, usize> {
    rows.iter().enumerate().map(|(place, row)| (row.key(), place)).collect()
}

/// In the order in which they began.
pub fn kept_runs(report: &Report) -> Vec<PageRun> {
    let has_phases = report.phases.len() > 1;
    let clock = report.metrics.iter().position(|metric| metric.name == WALL_CLOCK);
    let windows: HashMap<_, _> = (report.kept_runs.iter())
        .filter_map(|run| Some(((run.phase, run.run), (run.start?, run.values[clock?]?))))
        .collect();
    let last_kept = report.calls.last().filter(|_| report.dropped_calls > 0).map(|call| (call.phase, call.run));

    let mut places_in_phases = HashMap::new();
    let mut runs = IndexMap::new();
    for call in timed_calls(report) {
        let kept = call.kept;
        let mut row = kept.row;
        if has_phases {
            let places =
                places_in_phases.entry(kept.phase).or_insert_with(|| places_of(&report.phases[kept.phase].rows));
            let Some(&place) = places.get(&report.rows[row].key()) else { continue };
            row = place;
        }
        let id = (kept.phase, kept.run);
        let run = runs.entry(id).or_insert_with(|| {
            // An older report has no kept runs, so its runs last from their first call to their last.
            let (start, duration) = windows.get(&id).copied().unwrap_or((call.start, 0));
            PageRun {
                phase: has_phases.then_some(kept.phase),
                start: start.min(call.start),
                duration,
                may_lack_calls: last_kept == Some(id),
                calls: Vec::new(),
            }
        });
        let start = call.start.saturating_sub(run.start);
        run.duration = run.duration.max(start.saturating_add(call.duration));
        run.calls.push((row, start, call.duration, kept.thread, kept.depth));
    }
    runs.into_values().collect()
}
