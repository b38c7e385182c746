//! Single calls and runs, which a trace needs, and the limit on how many are kept.

use crate::report::{Call, KeptRun};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Until a report is made, a call's `row` is a site's id here, and each `phase` is a phase's id.
#[derive(Clone, Default)]
pub struct Kept {
    pub calls: Vec<Call>,
    pub runs: Vec<KeptRun>,
    /// Calls for which there was no room.
    pub dropped_calls: u64,
}

impl Kept {
    /// Moves everything out of `other`.
    pub fn append(&mut self, other: &mut Self) {
        self.calls.append(&mut other.calls);
        self.runs.append(&mut other.runs);
        self.dropped_calls += std::mem::take(&mut other.dropped_calls);
    }

    /// Forgets everything, and gives its room back.
    pub fn release(&mut self, budget: &KeepBudget) {
        let released = std::mem::take(self);
        budget.calls.fetch_add(released.calls.len(), Relaxed);
        budget.runs.fetch_add(released.runs.len(), Relaxed);
    }
}

/// How many more calls and runs all threads together may keep.
pub struct KeepBudget {
    calls: AtomicUsize,
    runs: AtomicUsize,
}

impl KeepBudget {
    pub fn new(limit: usize) -> Self {
        Self { calls: limit.into(), runs: limit.into() }
    }

    pub fn take_for_a_call(&self) -> bool {
        take_one(&self.calls)
    }

    pub fn take_for_a_run(&self) -> bool {
        take_one(&self.runs)
    }
}

fn take_one(budget: &AtomicUsize) -> bool {
    budget.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
}
