//! One thread's statistics, for each model and phase that it has run.

use super::kept::{KeepBudget, Kept};
use super::table::Stats;
use std::collections::BTreeMap;

/// The number of a pair of a model and a phase in its profiler. Pairs are numbered in the order of their first runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PhaseId(pub usize);

/// One thread's statistics, or several threads' merged.
pub struct ThreadStats {
    columns: usize,
    pub phases: BTreeMap<PhaseId, Stats>,
    /// Of the runs that counted.
    pub kept: Kept,
}

impl ThreadStats {
    pub fn new(columns: usize) -> Self {
        Self { columns, phases: BTreeMap::new(), kept: Kept::default() }
    }

    pub fn of_phase(&mut self, phase: PhaseId) -> &mut Stats {
        self.phases.entry(phase).or_insert_with(|| Stats::new(self.columns))
    }

    /// Adds the counted runs of another thread.
    pub fn merge(&mut self, other: &Self) {
        self.merge_phases(other);
        self.kept.append(&mut other.kept.clone());
    }

    /// As `merge`, without the calls that were kept.
    pub fn merge_phases(&mut self, other: &Self) {
        for (&phase, stats) in &other.phases {
            self.of_phase(phase).merge(stats);
        }
    }

    /// Forgets the counted runs.
    pub fn reset(&mut self, budget: &KeepBudget) {
        for stats in self.phases.values_mut() {
            stats.reset();
        }
        self.kept.release(budget);
    }
}
