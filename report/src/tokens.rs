//! A line about the tokens of a language model: their rate, and the bandwidth that it takes.

use crate::phases::label;
use crate::text::{count, printable, size, time};
use opmeter_core::executor::HOST_DEVICE;
use opmeter_core::report::{ModelPhase, Report, WALL_CLOCK};
use opmeter_core::work::{BYTES, LEAST_COVERAGE};

fn in_one_run(report: &Report, phase: &ModelPhase, metric: &str) -> Option<f64> {
    phase.totals.get(metric)?.figure(report.metric(metric)?)
}

/// `None` for a phase whose tokens are not known.
pub fn line(report: &Report, phase: &ModelPhase) -> Option<String> {
    let tokens = phase.tokens_per_run()?;
    let mut line = format!("Tokens of {}: {} a run", printable(&label(phase)), count(tokens));
    if let Some(run) = in_one_run(report, phase, WALL_CLOCK).filter(|&run| run > 0.0) {
        line += &format!(", {} each, {} a second", time(run / tokens), count(1e9 * tokens / run));
        line += &against_memory(report, phase, run).unwrap_or_default();
    }
    let unprofiled = phase.totals.get(WALL_CLOCK).and_then(|total| total.unprofiled);
    if let Some(other) = unprofiled.filter(|runs| runs.did_other_work).and_then(|runs| runs.tokens_per_run()) {
        line += &format!("; unprofiled runs had {} a run, and so are not compared", count(other));
    }
    Some(line)
}

/// Only for generation, where a run reads every weight for a token or a few.
fn against_memory(report: &Report, phase: &ModelPhase, run: f64) -> Option<String> {
    let is_covered = phase.totals.get(BYTES)?.coverage.is_none_or(|share| share >= LEAST_COVERAGE);
    if phase.phase != "decode" || !is_covered || phase.rows.iter().any(|row| row.device != HOST_DEVICE) {
        return None;
    }
    let bytes = in_one_run(report, phase, BYTES)?;
    let mut text = format!("; a run moves {} at {} GB/s", size(bytes), count(bytes / run));
    let peaks = report.peaks.iter().find(|peaks| Some(peaks.threads) == phase.threads);
    if let Some([caches @ .., memory]) = peaks.map(|peaks| &peaks.levels[..]) {
        let share = 100.0 * bytes / run / memory.read;
        text += &format!(", {share:.0}% of the {} GB/s that memory allows", count(memory.read));
        let cached: f64 = caches.iter().filter_map(|cache| cache.bytes).map(|bytes| bytes as f64).sum();
        if 4.0 * cached > bytes {
            text += &format!(", though the caches can hold {}", size(cached));
        }
    }
    Some(text)
}
