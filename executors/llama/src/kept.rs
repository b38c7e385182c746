//! The plans of the graphs that a scheduler has computed lately. A server or a draft model goes back and forth between
//! a few sizes of batch, and a plan takes longer to make than its graph does.

use crate::plan::{Plan, Scheduled};
use hashbrown::DefaultHashBuilder;
use opmeter_core::Profiler;

const MOST_KEPT: usize = 6;

#[derive(Default)]
pub struct KeptPlans {
    /// With their graphs' fingerprints. The one that was used last is the last.
    plans: Vec<(u64, Plan)>,
    hashing: DefaultHashBuilder,
}

impl KeptPlans {
    #[inline(always)]
    pub fn latest(&mut self) -> Option<&mut Plan> {
        self.plans.last_mut().map(|(_, plan)| plan)
    }

    /// Makes the latest plan ready for its graph to be computed again. Returns false if it is not this profiler's: each
    /// number of threads has its own, and so has a forked child.
    pub fn reuse_latest(&mut self, profiler: &Profiler) -> bool {
        let Some(plan) = self.latest().filter(|plan| plan.is_of(profiler)) else { return false };
        for attention in &mut plan.attentions {
            attention.current = None;
        }
        true
    }

    /// Makes the plan of this graph the latest.
    ///
    /// # Safety
    /// The scheduler is computing the graph.
    #[cold]
    pub unsafe fn choose(&mut self, scheduled: Scheduled, profiler: &Profiler) {
        // SAFETY: the caller's promise.
        let fingerprint = unsafe { scheduled.fingerprint(&self.hashing) };
        let plan = match self.plans.iter().position(|(known, plan)| *known == fingerprint && plan.is_of(profiler)) {
            Some(place) => self.plans.remove(place).1,
            // SAFETY: the caller's promise.
            None => unsafe { scheduled.plan(profiler) },
        };
        if self.plans.len() == MOST_KEPT {
            self.plans.remove(0);
        }
        self.plans.push((fingerprint, plan));
        self.reuse_latest(profiler);
    }
}
