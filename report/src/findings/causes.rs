//! The one cause that a row's time is given to, and the most that removing it could win.

use super::figures::{LLAMA, PhaseFigures, RowFigures};
use opmeter_core::report::{FindingKind, WorkKind};
use opmeter_work::MOST_OF_ROOF;

/// A call that takes fewer nanoseconds than this spends much of them on being started.
const SMALL_CALL: f64 = 5000.0;
/// Time in no call beyond this many nanoseconds for each call has some other cause than starting calls.
const MOST_BETWEEN_CALLS: f64 = 2000.0;
/// A view that takes more nanoseconds than this is making a copy.
const COPYING_VIEW: f64 = 50_000.0;
/// The share of a row's time from which its page faults are the cause. They are reckoned at their quickest, and
/// without the work of giving the pages back.
const FAULTING: f64 = 0.15;
/// CPU time over wall time, below which a row is taken to run on one thread.
const ONE_THREAD: f64 = 1.3;
/// The share of its roof from which a row is at that roof. A real kernel also packs, loads and stores, and a virtual
/// CPU that shares its core gives half of the peak for seconds on end.
const AT_ROOF: f64 = 1.0 / 3.0;
/// The share of the memory's bandwidth from which a row is taken to wait for that, although a cache could hold its data.
const AT_SPEED_OF_MEMORY: f64 = 0.4;
/// The share of the memory's bandwidth from which a product with quantised weights is taken to wait for that.
const STREAMING: f64 = 0.6;
/// A product below this share of one thread's roof has a poor kernel, however many threads it uses.
const POOR_PRODUCT: f64 = 0.1;
/// The share of a row's issue slots from which wrong guesses, or the front end, are its cause.
const LOST_SLOTS: f64 = 0.3;

/// Rows with one cause make one finding, and get one piece of advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    SmallCalls,
    Allocation,
    DataMovement,
    IdleThreads,
    Arithmetic,
    /// Of a product that has no roof, and moves too few bytes for those to be the cause.
    OtherArithmetic,
    Bandwidth,
    PoorProduct,
    /// A product outside float32 that has only memory to wait for, and does not keep up with it.
    SlowUnpacking,
    /// A product outside float32 that is far slower than float32 could be, as attention in float16 often is in ggml.
    PoorOtherProduct,
    /// An elementwise function such as `exp`, which counts as one operation and takes many.
    DearFunction,
    PoorLoop,
    Mispredictions,
    FrontEnd,
}

impl Cause {
    pub fn kind(self) -> FindingKind {
        match self {
            Self::SmallCalls => FindingKind::SmallCalls,
            Self::Allocation => FindingKind::Allocation,
            Self::DataMovement => FindingKind::DataMovement,
            Self::IdleThreads => FindingKind::IdleThreads,
            Self::Arithmetic | Self::OtherArithmetic => FindingKind::ComputeBound,
            Self::Bandwidth => FindingKind::MemoryBound,
            Self::PoorProduct
            | Self::SlowUnpacking
            | Self::PoorOtherProduct
            | Self::DearFunction
            | Self::PoorLoop
            | Self::Mispredictions
            | Self::FrontEnd => FindingKind::BelowRoof,
        }
    }

    /// Whether it says how good a kernel is, which takes times that can be trusted.
    pub fn is_verdict_on_kernel(self) -> bool {
        !matches!(self, Self::SmallCalls | Self::Allocation | Self::DataMovement)
    }

    /// What would be left of a row's time, at the least, if this cause were gone.
    fn time_left(self, row: &RowFigures<'_>, phase: &PhaseFigures<'_>) -> f64 {
        let least = match self {
            Self::SmallCalls | Self::DataMovement => None,
            Self::IdleThreads => row.threads_used.map(|used| row.time * used.min(1.0) / f64::from(phase.threads)),
            Self::Arithmetic | Self::OtherArithmetic => row.memory_floor,
            Self::Bandwidth => row.compute_floor,
            Self::PoorOtherProduct => {
                let in_float32 = row.flops.zip(phase.peaks).map(|(flops, peaks)| flops / peaks.gflops);
                in_float32.map(|time| time.max(floor(row).unwrap_or(0.0)))
            }
            Self::Allocation | Self::PoorProduct | Self::SlowUnpacking | Self::DearFunction | Self::PoorLoop => {
                floor(row)
            }
            Self::Mispredictions | Self::FrontEnd => row.slots.map(|slots| {
                let lost = if self == Self::FrontEnd { slots.front_end } else { slots.bad_speculation };
                (row.time * (1.0 - lost / slots.all())).max(floor(row).unwrap_or(0.0))
            }),
        };
        least.unwrap_or(0.0).min(row.time)
    }
}

/// The time of some rows that share a cause, and the most of it that removing the cause could win.
pub struct Stake {
    pub time: f64,
    pub bound: f64,
}

impl Stake {
    pub fn of(cause: Cause, rows: &[&RowFigures<'_>], phase: &PhaseFigures<'_>) -> Self {
        let mut time = rows.iter().map(|row| row.time).sum();
        if cause == Cause::SmallCalls {
            // When every row is a small call, the whole run can be won, even if subtracting the hooks' cost left the rows no time.
            time = if rows.len() == phase.rows.len() { phase.time } else { time + time_between_calls(rows, phase) };
        }
        Self { time, bound: time - rows.iter().map(|row| cause.time_left(row, phase)).sum::<f64>() }
    }
}

/// These rows' share of the time that the executor spends between calls.
fn time_between_calls(rows: &[&RowFigures<'_>], phase: &PhaseFigures<'_>) -> f64 {
    let all_calls: f64 = phase.rows.iter().map(|row| row.calls).sum();
    let for_a_call = phase.unattributed.as_ref().map_or(0.0, |rest| rest.time / all_calls);
    rows.iter().map(|row| row.calls).sum::<f64>() * for_a_call.min(MOST_BETWEEN_CALLS)
}

/// The longer of its floors.
pub fn floor(row: &RowFigures<'_>) -> Option<f64> {
    [row.compute_floor, row.memory_floor].into_iter().flatten().reduce(f64::max)
}

/// `None` where the figures do not say.
pub fn cause_of(row: &RowFigures<'_>, phase: &PhaseFigures<'_>) -> Option<Cause> {
    if !row.is_on_host && phase.executor.contains("pytorch") {
        // It is the time of a launch, or of waiting for earlier ones, whatever the operator is.
        return None;
    }
    let small_call = if row.kind == WorkKind::View { COPYING_VIEW } else { SMALL_CALL };
    let is_small = row.calls > 0.0 && (row.is_too_short || row.time < small_call * row.calls);
    if is_small {
        // Whoever measures one short function knows that it is short.
        return (!phase.is_function() || row.kind == WorkKind::Given).then_some(Cause::SmallCalls);
    }
    if !row.is_on_host {
        return (row.kind == WorkKind::Movement).then_some(Cause::DataMovement);
    }
    if row.page_faults * phase.page_fault_time >= FAULTING * row.time {
        return Some(Cause::Allocation);
    }
    if matches!(row.kind, WorkKind::Movement | WorkKind::View) {
        return Some(Cause::DataMovement);
    }
    let verdict = verdict(row, phase);
    let has_idle_threads = phase.threads > 1
        && phase.sees_all_threads
        && !phase.is_function()
        && row.threads_used.is_some_and(|used| used < ONE_THREAD);
    let is_poor_on_one_thread = verdict == Some(Cause::PoorProduct)
        && floor(row).is_some_and(|floor| floor * f64::from(phase.threads) < POOR_PRODUCT * row.time);
    if has_idle_threads && !is_poor_on_one_thread {
        return Some(Cause::IdleThreads);
    }
    let is_at_roof = verdict.is_some_and(|cause| cause.kind() != FindingKind::BelowRoof);
    if is_at_roof { verdict } else { waste_of_slots(row).or(verdict) }
}

/// What the top-down counters blame, if they were counted. The back end is no cause in itself: the roof says more.
fn waste_of_slots(row: &RowFigures<'_>) -> Option<Cause> {
    let slots = row.slots?;
    if slots.bad_speculation.max(slots.front_end) < LOST_SLOTS * slots.all() {
        return None;
    }
    // After a wrong guess the front end must start again, so some of its slots are the guess's fault too.
    Some(if 1.5 * slots.bad_speculation >= slots.front_end { Cause::Mispredictions } else { Cause::FrontEnd })
}

/// How a row stands to its roof.
fn verdict(row: &RowFigures<'_>, phase: &PhaseFigures<'_>) -> Option<Cause> {
    let floor = floor(row).filter(|&floor| floor > 0.0 && floor <= MOST_OF_ROOF * row.time)?;
    // Its fastest call shows what the kernel can do.
    let is_at_roof = floor >= AT_ROOF * row.best_time;
    if is_at_roof && row.compute_floor > row.memory_floor {
        return Some(Cause::Arithmetic);
    }
    if phase.executor == LLAMA && row.kind == WorkKind::OtherProduct && row.has_roof {
        return Some(verdict_on_stream(row, phase, floor));
    }
    if is_at_roof || is_at_speed_of_memory(row, phase) == Some(true) {
        return Some(Cause::Bandwidth);
    }
    match row.kind {
        WorkKind::OtherProduct
            if phase.executor == LLAMA && row.flops? / row.time < POOR_PRODUCT * phase.peaks?.gflops =>
        {
            Some(Cause::PoorOtherProduct)
        }
        // Nothing says what such a kernel could reach, so a slow one gets no verdict.
        WorkKind::OtherProduct => {
            (row.flops? / row.time >= AT_ROOF * phase.peaks?.gflops).then_some(Cause::OtherArithmetic)
        }
        WorkKind::Product => Some(Cause::PoorProduct),
        WorkKind::Transcendental => Some(Cause::DearFunction),
        _ => Some(Cause::PoorLoop),
    }
}

/// For a matrix of weights outside float32 that is multiplied by a token or a few. Unpacking can limit it at speeds
/// at which another row would be taken to wait for memory.
fn verdict_on_stream(row: &RowFigures<'_>, phase: &PhaseFigures<'_>, floor: f64) -> Cause {
    let memory = phase.peaks.and_then(|peaks| peaks.levels.last()).filter(|_| phase.is_far(row.level));
    let from_memory = memory.zip(row.bytes).map_or(floor, |(memory, bytes)| bytes / memory.read);
    if from_memory.max(floor) >= STREAMING * row.best_time { Cause::Bandwidth } else { Cause::SlowUnpacking }
}

/// A roof takes data to be in the nearest cache that could hold it. That is too kind when the last cache is shared with
/// other programs, and to a product in a large model whose executor does not say which tensors are weights.
fn is_at_speed_of_memory(row: &RowFigures<'_>, phase: &PhaseFigures<'_>) -> Option<bool> {
    let [.., last_cache, memory] = &phase.peaks?.levels[..] else { return None };
    let hides_weights = phase.executor == "tvm" && matches!(row.kind, WorkKind::Product | WorkKind::OtherProduct);
    let may_stream_weights = hides_weights && 2.0 * phase.bytes > last_cache.bytes? as f64;
    let may_be_there = may_stream_weights || phase.is_far(row.level) && row.kind != WorkKind::Transcendental;
    let from_memory = row.bytes? / memory.read;
    Some(may_be_there && from_memory >= AT_SPEED_OF_MEMORY * row.best_time && Some(from_memory) > row.compute_floor)
}
