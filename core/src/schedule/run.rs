//! One run's place in the schedule, and how it ends.

use crate::stats::PhaseId;
use std::ffi::c_char;

/// What the profiler does with a run. This is decided when it begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Measure,
    /// The collectors are read, so that they warm up too, but nothing is folded.
    WarmUp,
    /// Sampling or a driven loop left it out. It is only timed as a whole, and accounted for as unsampled.
    Unsampled,
    /// The program did not turn the executor's hook on for it. It is only timed as a whole, and accounted for as unseen.
    Unhooked,
    /// The profiler is switched off. It is not even timed, and is accounted for as unseen.
    Unseen,
}

impl Treatment {
    pub fn reads_collectors(self) -> bool {
        matches!(self, Self::Measure | Self::WarmUp)
    }

    /// Whether the run shows how long the model takes with no profiler.
    pub fn is_timed_unprofiled(self) -> bool {
        matches!(self, Self::Unsampled | Self::Unhooked)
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
    /// It has no run of its own, and started a call for an open run that it named.
    WorkerOfRun,
    /// It started a call while no run was open that it could join.
    NoRun,
}

/// What a thread with no run of its own knows about the run that it works for.
#[derive(Clone, Copy)]
pub enum Employer<'a> {
    /// Nothing.
    Unknown,
    /// That there is none: the thread works for itself.
    Nobody,
    /// The name of its model.
    Model(&'a str),
    /// Its number, from `RunToken::run_number`.
    Run(u64),
}

/// A run that has its turn in the schedule but has not begun, for an adapter that must know beforehand whether to
/// turn its executor's hook on. It may move to another thread. Give it to `Profiler::open_planned_run`, or if the run
/// never begins, to `Profiler::drop_planned_run`.
#[must_use]
pub struct PlannedRun {
    pub(crate) phase: PhaseId,
    pub(crate) turn: Turn,
}

impl PlannedRun {
    /// Whether collectors will be read, so that the executor's hook must be on.
    pub fn needs_hook(&self) -> bool {
        self.turn.treatment.reads_collectors()
    }

    /// Whether both are of one model and phase.
    pub fn has_same_phase(&self, other: &Self) -> bool {
        self.phase == other.phase
    }
}

/// What is decided about a run before it begins.
#[derive(Clone, Copy)]
pub struct Turn {
    pub treatment: Treatment,
    pub pass: usize,
}

impl Turn {
    /// For a run that reads no collector, so that its pass does not matter.
    pub fn without_collectors(treatment: Treatment) -> Self {
        Self { treatment, pass: 0 }
    }
}

/// The model and phase of a run, as collectors are shown them. The text lasts as long as the schedule.
#[derive(Clone, Copy)]
pub struct RunNames {
    pub model: *const c_char,
    pub phase: *const c_char,
}

// SAFETY: the text is never changed, so any thread can read it.
unsafe impl Send for RunNames {}

/// What a thread is recording: a run, or one outermost call that was made outside a run of its own.
#[derive(Clone, Copy)]
pub struct ScheduledRun {
    /// Runs are numbered from 1 as they begin. A call outside a run has the number of the run that it joins, or 0.
    pub number: u64,
    pub phase: PhaseId,
    pub names: RunNames,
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
    /// The model gave its result, but the executor first prepared it, as by compiling. The run is warm-up.
    Prepared,
}

/// What to do with the staged calls of a run that has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Count,
    Discard,
}
