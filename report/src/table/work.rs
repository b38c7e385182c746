//! The lines under the table about work: what is covered, the peak of live memory, and the machine's peaks.

use crate::text::{count, size};
use indexmap::IndexMap;
use opmeter_core::report::{Peaks, Report, Status, WALL_CLOCK};
use opmeter_core::work::{FLOOR, FLOPS, LIVE_BYTES};

/// How many operators with no formula are named.
const MOST_NAMED: usize = 5;

pub fn lines(report: &Report, is_function: bool) -> Vec<String> {
    let parts = Vec::from_iter([coverage(report), roof_coverage(report), live_peak(report)].into_iter().flatten());
    let mut lines = Vec::from_iter((!parts.is_empty() && !is_function).then(|| format!("Work: {}", parts.join("; "))));
    lines.extend(report.peaks.iter().map(peaks));
    lines
}

/// Rounded down, so that only all of the time is 100%.
fn covered(report: &Report, metric: &str) -> Option<f64> {
    report.metric(metric).filter(|metric| metric.reason.is_none() && !report.rows.is_empty())?;
    let total = report.totals.get(metric)?;
    let share = if total.status == Status::Missing { 0.0 } else { total.coverage.unwrap_or(1.0) };
    Some((1000.0 * share).floor() / 10.0)
}

fn coverage(report: &Report) -> Option<String> {
    let mut text = format!("known for {}% of the rows' time", covered(report, FLOPS)?);
    let mut unknown = IndexMap::<&str, i64>::new();
    for row in report.rows.iter().filter(|row| row.values[FLOPS].status == Status::Missing && !row.op.is_empty()) {
        let time = row.values.get(WALL_CLOCK).and_then(|time| time.self_sum).unwrap_or(0);
        unknown.entry(&row.op).and_modify(|sum| *sum = sum.saturating_add(time)).or_insert(time);
    }
    unknown.sort_by(|_, a, _, b| b.cmp(a));
    if !unknown.is_empty() {
        let named = Vec::from_iter(unknown.keys().copied().take(MOST_NAMED)).join(", ");
        text += &format!(", and not for {named}{}", if unknown.len() > MOST_NAMED { " and others" } else { "" });
    }
    Some(text)
}

fn roof_coverage(report: &Report) -> Option<String> {
    let share =
        covered(report, FLOOR).filter(|&share| Some(share) < covered(report, FLOPS) && !report.peaks.is_empty())?;
    Some(format!("{share}% has a roof, which most products outside float32 and calls on other devices lack"))
}

fn live_peak(report: &Report) -> Option<String> {
    let total = report.totals.get(LIVE_BYTES)?;
    let mark = if total.status == Status::Estimated { "~" } else { "" };
    Some(format!("live outputs peak at {mark}{}", size(total.value?)))
}

fn peaks(peaks: &Peaks) -> String {
    let levels = Vec::from_iter(peaks.levels.iter().map(|level| format!("{} {}", level.name, count(level.read))));
    let threads = if peaks.threads == 1 { "thread" } else { "threads" };
    format!("Peaks on {} {threads}: {} GFLOP/s; reading {} GB/s", peaks.threads, count(peaks.gflops), levels.join(", "))
}
