//! One run's place in the schedule, and how it ends.

use crate::stats::PhaseId;

/// What the profiler does with a run. This is decided when it begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Measure,
    /// The collectors are read, so that they warm up too, but nothing is folded.
    WarmUp,
    /// Sampling left it out, and no collector is read.
    Unsampled,
    /// The profiler is switched off, and no collector is read.
    Unseen,
}

impl Treatment {
    pub fn reads_collectors(self) -> bool {
        matches!(self, Self::Measure | Self::WarmUp)
    }
}

/// How a thread came to be recording.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// It began a run.
    OwnRun,
    /// It has no run of its own, and started a call that joins the latest open run of any model.
    Worker,
    /// It has no run of its own, and started a call that joins the latest open run of a model that it named.
    WorkerOfModel,
    /// It started a call while no run was open that it could join.
    NoRun,
}

/// What a thread is recording: a run, or one outermost call that was made outside a run of its own.
#[derive(Clone, Copy)]
pub struct ScheduledRun {
    /// Runs are numbered from 1 as they begin. A call outside a run has the number of the run that it joins, or 0.
    pub number: u64,
    pub phase: PhaseId,
    pub pass: usize,
    pub treatment: Treatment,
    pub origin: Origin,
    /// How often threads had overlapped when it began, or `None` if another was recording then.
    pub(super) overlaps_before: Option<u64>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The model gave its result.
    Completed,
    /// The model failed, or the run was cancelled.
    Failed,
    /// The model gave its result, but the executor never called its hook.
    Unseen,
    /// The model gave its result, but a collector says that its calls missed some work.
    Incomplete,
}

/// What to do with the staged calls of a run that has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Count,
    Discard,
}
