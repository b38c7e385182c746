//! Holding each row's work against the machine's peaks.

use crate::operators::ggml;
use crate::peaks::{Measuring, peaks};
use indexmap::IndexMap;
use opmeter_core::executor::HOST_DEVICE;
use opmeter_core::report::{Floor, MemoryLevel, Peaks, Report, Row, RowKey, Status, Value, WALL_CLOCK, WorkKind};
use opmeter_core::work::{BYTES, FLOOR, FLOPS};
use opmeter_core::{ALL_CPUS, derive, usable_threads};

/// A row can be this far above its roof by the noise in the peaks. Past that, the roof is not the right one.
pub const MOST_OF_ROOF: f64 = 1.1;

/// The operations for each byte of a matrix that is multiplied by one vector, in the tightest quantisation.
const MATRIX_BY_VECTOR: f64 = 12.0;

/// How a model's weights are used.
#[derive(Clone, Copy, PartialEq)]
enum Weights {
    /// Several nodes may share one.
    Unknown,
    /// Each is read once for every token, so memory is what limits a product with one token, in any number type.
    Streamed,
}

/// Adds the peaks, each row's floor and so its `roof`, to a report that this machine has just made.
pub fn add_roofs(report: &mut Report, measuring: Measuring) {
    let has_floor = report.metrics.iter().any(|metric| metric.name == FLOOR && metric.reason.is_none());
    let has_time = report.totals.get(WALL_CLOCK).is_some_and(|time| time.status != Status::Missing);
    if !has_floor || !has_time || !report.peaks.is_empty() {
        return;
    }
    let is_llama = report.configuration.get("executor").is_some_and(|executor| executor == ggml::EXECUTOR);
    let weights = if is_llama { Weights::Streamed } else { Weights::Unknown };
    let mut parts = Vec::from_iter(report.phases.iter_mut().map(|phase| (phase.threads, &mut phase.rows)));
    if parts.is_empty() {
        parts.push((threads_of_repeats(&report.configuration, &report.rows), &mut report.rows));
    }
    for (threads, rows) in parts {
        if !rows.iter().any(|row| row.work.is_some() && row.device == HOST_DEVICE) {
            continue;
        }
        match add_floors(rows, weights, threads.unwrap_or_else(|| usable_threads(ALL_CPUS)), measuring) {
            Ok(used) => {
                report.peaks.retain(|known| known.threads != used.threads);
                report.peaks.push(used);
            }
            Err(note) if !report.notes.contains(&note) => report.notes.push(note),
            Err(_) => (),
        }
    }
    report.peaks.sort_by_key(|peaks| peaks.threads);
    if !report.phases.is_empty() {
        add_floors_of_phases(report);
    }
    derive(report);
    if report.rows.iter().any(|row| share_of_roof(row) > Some(MOST_OF_ROOF)) {
        let causes = "do less work than is counted, or have a unit that the peaks do not measure";
        report.notes.push(format!("rows that are well above their roof get no verdict: they {causes}"));
    }
}

fn share_of_roof(row: &Row) -> Option<f64> {
    let [floor, time] = [FLOOR, WALL_CLOCK].map(|metric| row.values.get(metric).and_then(|value| value.mean));
    Some(floor? / time?)
}

/// For a function or isolated operators: the executor's threads, or else as many as the function kept busy.
fn threads_of_repeats(configuration: &IndexMap<String, serde_json::Value>, rows: &[Row]) -> Option<u32> {
    let in_one_call = |metric: &str| rows.first()?.values.get(metric)?.mean;
    let kept_busy = || {
        let cpu_time = in_one_call("task-clock").or_else(|| in_one_call("os.cpu-time"))?;
        // A little over a whole number is the cost of reading the counters.
        Some((cpu_time / in_one_call(WALL_CLOCK)? - 0.2).ceil() as u64)
    };
    configuration.get("threads").and_then(serde_json::Value::as_u64).or_else(kept_busy).map(usable_threads)
}

/// Returns the peaks that it used, or a note on why there are none.
fn add_floors(rows: &mut [Row], weights: Weights, threads: u32, measuring: Measuring) -> Result<Peaks, String> {
    let known = peaks(threads, measuring).map_err(|why| format!("roof n/a: {why}"))?;
    set_floors(rows, weights, &known);
    // The stored peaks may be from a moment when something held the machine back.
    if measuring == Measuring::IfUnknown
        && rows.iter().any(|row| share_of_roof(row) > Some(1.0))
        && let Ok(raised) = peaks(threads, Measuring::Again)
    {
        set_floors(rows, weights, &raised);
        return Ok(raised);
    }
    Ok(known)
}

fn set_floors(rows: &mut [Row], weights: Weights, peaks: &Peaks) {
    // A node's weights are the same whatever its shapes, and however often a run calls it.
    let mut weights_by_name = IndexMap::<&str, f64>::new();
    for row in rows.iter() {
        let most = weights_by_name.entry(&row.name).or_default();
        *most = most.max(row.work.as_ref().map_or(0.0, |work| work.weight_bytes));
    }
    let all_weights = weights_by_name.values().sum();
    set_floors_beside(all_weights, rows, weights, peaks);
    // Several nodes can share one weight, which then stays in a nearer cache than the sum would allow.
    if weights == Weights::Unknown && rows.iter().any(|row| share_of_roof(row) > Some(1.0)) {
        set_floors_beside(0.0, rows, weights, peaks);
    }
}

/// `all_weights` are the bytes that a row's weights compete with for the caches.
fn set_floors_beside(all_weights: f64, rows: &mut [Row], weights: Weights, peaks: &Peaks) {
    for row in rows.iter_mut().filter(|row| row.device == HOST_DEVICE) {
        let [flops, bytes] = [FLOPS, BYTES].map(|metric| row.values.get(metric).cloned().unwrap_or_default());
        let kind = row.work.as_ref().map_or(WorkKind::Unknown, |work| work.kind);
        let mut floor = Floor::default();
        floor.compute = flops.mean.filter(|_| kind != WorkKind::OtherProduct).map(|flops| flops / peaks.gflops);
        if let (Some(bytes), Some(work)) = (bytes.mean, &row.work) {
            let traffic = Traffic { bytes, weights: work.weight_bytes.min(bytes), written: work.written_bytes };
            let (time, level) = traffic.least_time(&peaks.levels, all_weights);
            (floor.memory, floor.level) = (Some(time), level.into());
        }
        // Without its arithmetic, a row gets a roof only if that arithmetic is little, or if a user gave the bytes alone.
        let has_little = flops.mean.zip(bytes.mean).is_some_and(|(flops, bytes)| flops <= MATRIX_BY_VECTOR * bytes);
        let is_streamed = weights == Weights::Streamed && row.work.as_ref().is_some_and(|it| it.weight_bytes > 0.0);
        let is_by_bytes_alone = kind == WorkKind::Given || is_streamed && has_little;
        let applies = floor.compute.or(floor.memory.filter(|_| is_by_bytes_alone));
        if let Some(time) = applies.map(|time| time.max(floor.memory.unwrap_or(0.0))) {
            let is_by_bytes = floor.memory == Some(time);
            row.values.insert(FLOOR.into(), in_each_call(if is_by_bytes { bytes } else { flops }, time));
        }
        if let Some(work) = &mut row.work {
            work.floor = Some(floor);
        }
    }
}

/// A value with the calls, runs and status of `like`, that has this time in its mean call.
fn in_each_call(like: Value, time: f64) -> Value {
    let mut value = Value::default();
    (value.status, value.runs, value.calls) = (like.status, like.runs, like.calls);
    value.sum = Some((time * like.calls as f64).round() as i64);
    value.self_sum = value.sum;
    value.mean = Some(time);
    value.repeats = vec![time; like.repeats.len()];
    value
}

/// The bytes of one call.
struct Traffic {
    bytes: f64,
    weights: f64,
    written: Option<f64>,
}

impl Traffic {
    /// The least nanoseconds, with the level in which most of them pass. What a call is given may still be in the
    /// nearest caches. Its weights were last read a run ago, so a cache holds only their share of all the model's weights.
    fn least_time<'a>(&self, levels: &'a [MemoryLevel], all_weights: f64) -> (f64, &'a str) {
        let others = self.bytes - self.weights;
        let read = self.written.map_or(0.0, |written| (others - written).max(0.0));
        // An operator that works in place writes to the memory that it has read.
        let footprint = self.written.map_or(others / 2.0, |written| read.max(written));
        let (mut reading, mut all) = (Vec::new(), Vec::new());
        let shares = shares(levels, footprint).into_iter().zip(shares(levels, all_weights.max(self.weights)));
        for (level, (of_others, of_weights)) in levels.iter().zip(shares) {
            reading.push((read * of_others + self.weights * of_weights) / level.read);
            all.push((others * of_others + self.weights * of_weights) / level.read_write);
        }
        let times = if reading.iter().sum::<f64>() > all.iter().sum() { reading } else { all };
        let slowest = levels.iter().zip(&times).rev().max_by(|a, b| a.1.total_cmp(b.1));
        (times.iter().sum(), slowest.map_or("", |(level, _)| &level.name))
    }
}

/// For each level, the share of a footprint that is in it, when the nearest are filled first.
fn shares(levels: &[MemoryLevel], footprint: f64) -> Vec<f64> {
    let footprint = footprint.max(1.0);
    let (mut shares, mut left) = (Vec::new(), footprint);
    for level in levels {
        let held = level.bytes.map_or(left, |bytes| left.min(bytes as f64));
        shares.push(held / footprint);
        left -= held;
    }
    shares
}

/// Gives each row of the whole report the floors of its calls in all phases, which may have had different threads.
fn add_floors_of_phases(report: &mut Report) {
    let mut in_phases = IndexMap::<RowKey, Vec<&Row>>::new();
    for row in report.phases.iter().flat_map(|phase| &phase.rows) {
        in_phases.entry(row.key()).or_default().push(row);
    }
    let runs = report.totals[FLOOR].runs;
    for row in &mut report.rows {
        let Some(parts) = in_phases.get(&row.key()) else { continue };
        row.work = Row::work_of_all(parts);
        let Some(time) = parts.iter().map(|part| part.values[FLOOR].sum).sum::<Option<i64>>() else { continue };
        let mut like = Value::default();
        like.status = parts.iter().map(|part| part.values[FLOOR].status).max().unwrap_or_default();
        (like.runs, like.calls) = (runs, parts.iter().map(|part| part.values[FLOOR].calls).sum());
        let calls = like.calls.max(1) as f64;
        row.values[FLOOR] = in_each_call(like, time as f64 / calls);
    }
}
