//! The figures of one run that the rules look at. Times are nanoseconds, without the profiler's own cost.

use crate::disturbed::{has_like_calls, lost_time};
use crate::overhead::is_too_short;
use opmeter_core::executor::HOST_DEVICE;
use opmeter_core::report::{Metric, ModelPhase, Number, Peaks, Report, Row, Total, WALL_CLOCK, WorkKind};
use opmeter_core::work::{BYTES, FLOOR, FLOPS};

pub const LLAMA: &str = opmeter_work::ggml::EXECUTOR;

/// The names under which the bundled collectors count each thing.
const CPU_TIME: [&str; 2] = ["task-clock", "os.cpu-time"];
const PAGE_FAULTS: [&str; 3] = ["page-faults", "minor-faults", "os.page-faults"];
const CYCLES: [&str; 2] = ["cycles", "PAPI_TOT_CYC"];
const INSTRUCTIONS: [&str; 2] = ["instructions", "PAPI_TOT_INS"];
const CACHE_MISSES: [&str; 2] = ["PAPI_L3_TCM", "cache-misses"];
const TOP_DOWN: [&str; 4] = ["topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"];
/// What a page fault takes on a fast machine, for a report with no peaks.
const QUICK_PAGE_FAULT: f64 = 250.0;

/// From this many calls or runs on, their median is not just the cold first one.
const LEAST_REPEATS: u64 = 3;

/// A core's issue slots, by what became of them.
#[derive(Clone, Copy)]
pub struct Slots {
    pub retiring: f64,
    pub bad_speculation: f64,
    pub front_end: f64,
    pub back_end: f64,
}

impl Slots {
    pub fn all(&self) -> f64 {
        self.retiring + self.bad_speculation + self.front_end + self.back_end
    }
}

/// One row, in one run.
#[derive(Default)]
pub struct RowFigures<'a> {
    pub name: &'a str,
    pub op: &'a str,
    pub kind: WorkKind,
    pub is_on_host: bool,
    pub calls: f64,
    /// That of a disturbed row is taken from its median call.
    pub time: f64,
    /// What it would be if every call were as fast as the fastest, but no less than half of `time`.
    pub best_time: f64,
    pub is_too_short: bool,
    /// What a few disturbed calls added to it.
    pub lost_time: f64,
    /// CPU time over wall time.
    pub threads_used: Option<f64>,
    /// Those that come back in every run, and not only in the first.
    pub page_faults: f64,
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
    pub weight_bytes: f64,
    pub compute_floor: Option<f64>,
    pub memory_floor: Option<f64>,
    /// Whether one of its floors is a limit that it could come near.
    pub has_roof: bool,
    pub level: &'a str,
    pub cycles: Option<f64>,
    pub instructions: Option<f64>,
    pub cache_misses: Option<f64>,
    pub slots: Option<Slots>,
}

/// One model in one phase.
pub struct PhaseFigures<'a> {
    pub executor: &'a str,
    /// Otherwise its figures are the sums of calls outside runs.
    pub has_runs: bool,
    /// Slowest first.
    pub rows: Vec<RowFigures<'a>>,
    /// What is in no call, as if it were a row with no calls.
    pub unattributed: Option<RowFigures<'a>>,
    /// That of the rows and of what is in no call.
    pub time: f64,
    /// Those of the rows whose bytes are known.
    pub bytes: f64,
    /// The wall clock of whole runs, as it was measured.
    pub clock: &'a Total,
    /// The mean run, as it was measured.
    pub measured_time: f64,
    /// What calibration says that the hooks added to a run.
    pub overhead: f64,
    /// CPU time over wall time.
    pub threads_used: Option<f64>,
    /// Whether CPU time was counted on all threads, and not only on the caller.
    pub sees_all_threads: bool,
    pub threads: u32,
    /// Whether it is merged from reports with different threads or machines, so that a limit is a mean of theirs.
    pub has_several_peaks: bool,
    pub cpu_wait: Option<f64>,
    pub peaks: Option<&'a Peaks>,
    pub page_fault_time: f64,
    /// What the rows' cache misses are, where they are not those of the last level and so no traffic to memory.
    pub other_cache_misses: Option<&'a str>,
}

impl<'a> PhaseFigures<'a> {
    /// `None` if it has no time.
    pub fn of(report: &'a Report, phase: &'a ModelPhase) -> Option<Self> {
        let counted =
            |names: &[&str]| names.iter().filter_map(|name| report.metric(name)).find(|it| it.reason.is_none());
        let reader = Reader {
            phase,
            clock: counted(&[WALL_CLOCK])?,
            cpu_time: counted(&CPU_TIME),
            page_faults: counted(&PAGE_FAULTS),
            flops: counted(&[FLOPS]),
            bytes: counted(&[BYTES]),
            cycles: counted(&CYCLES),
            instructions: counted(&INSTRUCTIONS),
            cache_misses: counted(&CACHE_MISSES),
            slots: TOP_DOWN.map(|name| counted(&[name])),
        };
        let clock = phase.totals.get(&reader.clock.name)?;
        let measured_time = clock.figure(reader.clock).filter(|&time| time > 0.0)?;
        let mut rows = Vec::from_iter(phase.rows.iter().filter_map(|row| reader.row(row)));
        fit_short_rows_to_unprofiled(&mut rows, clock);
        rows.sort_by(|a, b| b.time.total_cmp(&a.time));
        let in_rows: f64 = rows.iter().map(|row| row.time).sum();
        let unattributed = reader.unattributed(clock, in_rows);

        let overheads = phase.rows.iter().filter_map(|row| row.values.get(&reader.clock.name)?.overhead);
        let overhead = overheads.chain(clock.overhead).map(|time| time as f64).sum::<f64>() / clock.runs.max(1) as f64;
        let fits = |peaks: &&Peaks| phase.threads.is_none_or(|threads| threads == peaks.threads);
        let fitting_peaks = Vec::from_iter(report.peaks.iter().filter(fits));
        let peaks = fitting_peaks.first().copied();
        let cpu_time = reader.cpu_time.and_then(|metric| phase.totals.get(&metric.name)?.figure(metric));
        Some(Self {
            executor: report.configuration.get("executor").and_then(|name| name.as_str()).unwrap_or(""),
            has_runs: phase.runs.counted > 0,
            time: (in_rows + unattributed.as_ref().map_or(0.0, |rest| rest.time)).max(1.0),
            bytes: rows.iter().filter_map(|row| row.bytes).sum(),
            rows,
            unattributed,
            clock,
            measured_time,
            overhead,
            threads_used: cpu_time.map(|cpu_time| cpu_time / measured_time),
            sees_all_threads: reader.cpu_time.is_some_and(|metric| metric.scope.as_deref() != Some("thread")),
            threads: phase.threads.or(peaks.map(|peaks| peaks.threads)).unwrap_or(1),
            has_several_peaks: fitting_peaks.len() > 1,
            cpu_wait: phase.cpu_wait,
            peaks,
            page_fault_time: peaks.map_or(QUICK_PAGE_FAULT, |peaks| peaks.page_fault),
            other_cache_misses: reader.cache_misses.and_then(unless_last_level),
        })
    }

    /// Whether the level with this name is the last cache or the memory.
    pub fn is_far(&self, level: &str) -> bool {
        self.peaks.is_some_and(|peaks| peaks.levels.iter().rev().take(2).any(|far| far.name == level))
    }

    pub fn is_function(&self) -> bool {
        self.executor == "function"
    }
}

/// The description of a metric of cache misses. A report of the first release has none.
fn unless_last_level(misses: &Metric) -> Option<&str> {
    misses
        .description
        .as_deref()
        .filter(|description| misses.name == "cache-misses" && !description.contains("last-level"))
}

/// Calibration misses some of what the hooks cost. Where they dominate, that leaves the rows that are too short to
/// resolve with more time than a whole run takes without the hooks.
fn fit_short_rows_to_unprofiled(rows: &mut [RowFigures<'_>], clock: &Total) {
    let Some(unprofiled) = unprofiled_time(clock).filter(|_| clock.slowdown() >= Some(2.0)) else { return };
    let time_of =
        |is_short: bool| rows.iter().filter(|row| row.is_too_short == is_short).map(|row| row.time).sum::<f64>();
    let scale = ((unprofiled - time_of(false)) / time_of(true)).clamp(0.0, 1.0);
    for row in rows.iter_mut().filter(|row| row.is_too_short && row.time > 0.0) {
        row.time *= scale;
    }
}

fn unprofiled_time(clock: &Total) -> Option<f64> {
    clock.comparable_unprofiled().map(|runs| runs.median.map_or(runs.mean(), Number::to_f64))
}

/// The metrics of a report that the rules use.
struct Reader<'a> {
    phase: &'a ModelPhase,
    clock: &'a Metric,
    cpu_time: Option<&'a Metric>,
    page_faults: Option<&'a Metric>,
    flops: Option<&'a Metric>,
    bytes: Option<&'a Metric>,
    cycles: Option<&'a Metric>,
    instructions: Option<&'a Metric>,
    cache_misses: Option<&'a Metric>,
    slots: [Option<&'a Metric>; 4],
}

impl<'a> Reader<'a> {
    fn row(&self, row: &'a Row) -> Option<RowFigures<'a>> {
        let figure = |metric: Option<&Metric>| row.values.get(&metric?.name)?.figure(metric?);
        let (clock, measured_time) = (row.values.get(&self.clock.name)?, figure(Some(self.clock))?);
        let calls = clock.calls as f64 / clock.runs.max(1) as f64;
        let overhead = clock.overhead.unwrap_or(0) as f64 / clock.runs.max(1) as f64;
        let lost_time = lost_time(row, &self.phase.totals).unwrap_or(0.0);
        let median = |metric: Option<&Metric>| row.values.get(&metric?.name)?.median.map(Number::to_f64);
        // The first calls may have a new pool's threads spinning beside them.
        let usual_times = median(self.cpu_time).zip(median(Some(self.clock)));
        let times = usual_times.or(figure(self.cpu_time).map(|cpu_time| (cpu_time, measured_time)));
        // A row with a call or two may be of a shape that came once, unless most runs have such faults.
        let recurs = clock.calls >= LEAST_REPEATS || self.most_runs_fault() == Some(true);
        let page_faults = figure(self.page_faults).filter(|_| recurs).unwrap_or(0.0);
        let time = (measured_time - overhead - lost_time).max(0.0);
        let fastest_call = clock.min.filter(|_| has_like_calls(row));
        let floor = row.work.as_ref().and_then(|work| work.floor.as_ref());
        let slots = match self.slots.map(|metric| figure(metric).map(|slots| slots.max(0.0))) {
            [Some(retiring), Some(bad_speculation), Some(front_end), Some(back_end)] => {
                Some(Slots { retiring, bad_speculation, front_end, back_end })
            }
            _ => None,
        };
        Some(RowFigures {
            name: &row.name,
            op: if row.op.is_empty() { &row.name } else { &row.op },
            kind: row.work.as_ref().map_or(WorkKind::Unknown, |work| work.kind),
            is_on_host: row.device == HOST_DEVICE,
            calls,
            time,
            best_time: fastest_call.map_or(time, |call| (call.to_f64() * calls - overhead).clamp(time / 2.0, time)),
            is_too_short: is_too_short(clock),
            lost_time,
            threads_used: times.map(|(cpu_time, wall_time)| cpu_time / wall_time).filter(|it| it.is_finite()),
            page_faults: median(self.page_faults).map_or(page_faults, |median| page_faults.min(median * calls)),
            flops: figure(self.flops),
            bytes: figure(self.bytes),
            weight_bytes: row.work.as_ref().map_or(0.0, |work| work.weight_bytes * calls),
            compute_floor: floor.and_then(|floor| floor.compute).map(|time| time * calls),
            memory_floor: floor.and_then(|floor| floor.memory).map(|time| time * calls),
            has_roof: row.values.get(FLOOR).is_some_and(|floor| floor.mean.is_some()),
            level: floor.map_or("", |floor| &floor.level),
            cycles: figure(self.cycles),
            instructions: figure(self.instructions),
            cache_misses: figure(self.cache_misses),
            slots: slots.filter(|slots| slots.all() > 0.0),
        })
    }

    fn most_runs_fault(&self) -> Option<bool> {
        let total = self.phase.totals.get(&self.page_faults?.name)?;
        Some(total.runs >= LEAST_REPEATS && 2.0 * total.median?.to_f64() >= total.figure(self.page_faults?)?)
    }

    fn unattributed(&self, clock: &Total, in_rows: f64) -> Option<RowFigures<'a>> {
        let in_one_run = |total: &Total, steps: i64| steps as f64 / total.runs.max(1) as f64;
        let mut time = in_one_run(clock, clock.unattributed?.saturating_sub(clock.overhead.unwrap_or(0)));
        // Calibration misses what the profiler costs once in each run.
        if let Some(unprofiled) = unprofiled_time(clock) {
            time = time.min(unprofiled - in_rows);
        }
        let usual_faults = |total: &Total| {
            let mean = in_one_run(total, total.unattributed.filter(|_| total.runs >= LEAST_REPEATS)?);
            Some(total.median.map_or(mean, |of_whole_run| mean.min(of_whole_run.to_f64())))
        };
        let page_faults = self.page_faults.and_then(|metric| usual_faults(self.phase.totals.get(&metric.name)?));
        let name = "(unattributed)";
        let rest =
            RowFigures { name, op: name, time, page_faults: page_faults.unwrap_or(0.0), ..RowFigures::default() };
        (time > 0.0).then_some(RowFigures { is_on_host: true, ..rest })
    }
}
