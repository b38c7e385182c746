//! The hooks: from a watch's groups to a call's slots.

use crate::group::{ENABLED, HEAD, RUNNING, Sums};
use crate::kernel::Kernel;
use crate::options::{Counted, Reading};
use crate::plan::PassPlan;
use crate::sharing::enter_watch;
use crate::threads::{Edge, Threads};
use crate::user::Pages;
use crate::watch::{Reach, Watch, is_out_of_breakpoints};
use opmeter_sdk::{Call, Notes, Reader, Result, Slot, bail};
use std::sync::Arc;

/// What all readers of one collector have in common.
pub struct Shared {
    pub kernel: Kernel,
    pub passes: Vec<PassPlan>,
    pub counted: Counted,
    pub notes: Notes,
}

/// The usual case, which needs no sums: one group counts everything.
struct Lone {
    leader: i32,
    /// Each slot, with the word of a group read that goes into it.
    places: Vec<(usize, usize)>,
    words: Vec<u64>,
}

impl Lone {
    fn new(leader: i32, plan: &PassPlan) -> Self {
        let mut places =
            Vec::from_iter(plan.layout.terms.iter().map(|term| (plan.slots[term.event], HEAD + term.descriptor)));
        for coverage in &plan.coverages {
            places.extend([(coverage.enabled_slot, ENABLED), (coverage.running_slot, RUNNING)]);
        }
        Self { leader, places, words: vec![1; HEAD + plan.slots.len()] }
    }
}

/// Stands for the depth of the outermost open call while none is open.
const NONE_OPEN: usize = usize::MAX;

pub struct PerfReader {
    shared: Arc<Shared>,
    pass: usize,
    /// Before `watch`, so that the pages are unmapped first.
    pages: Option<Pages>,
    lone: Option<Lone>,
    /// `None` while the breakpoints that it needs are taken.
    watch: Option<Arc<Watch>>,
    /// Whether this reader is one of the watch's users. It is from `prepare` or the outermost start to that call's end.
    has_entered: bool,
    /// The depth of the outermost open call, which is zero for a run.
    outermost: usize,
    threads: Threads,
}

impl PerfReader {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            pass: 0,
            pages: None,
            lone: None,
            watch: None,
            has_entered: false,
            outermost: NONE_OPEN,
            threads: Threads::new(),
        }
    }

    /// Gets the current pass's groups counting.
    fn enter(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let (kernel, plan) = (&shared.kernel, &shared.passes[self.pass]);
        let caller = kernel.own_thread();
        let reach = match shared.counted {
            Counted::Caller(reading) => {
                Reach::Caller { thread: caller, is_mapped: reading != Reading::Syscall && Pages::may_serve(plan) }
            }
            Counted::AllThreads => Reach::All { census: kernel.thread_census() },
            Counted::PresentThreads => Reach::Present,
        };
        if !self.watch.as_ref().is_some_and(|watch| watch.serves(reach) && watch.enter()) {
            self.rest();
            match enter_watch(kernel, &plan.layout.lanes, reach) {
                Ok(watch) => self.adopt(watch),
                Err(why) if is_out_of_breakpoints(&why) => {
                    shared.notes.add("some runs found the hardware breakpoints taken by a run that overlapped them, and lack perf's values");
                }
                Err(why) => bail!("cannot open its events: {why}"),
            }
        }
        self.has_entered = true;
        let Some(watch) = &self.watch else { return Ok(()) };
        let leader = match self.threads.choose_busy(watch, caller) {
            &[only] if plan.layout.is_plain && !watch.is_partial() => watch.threads[only].groups.first_lane().next(),
            _ => None,
        };
        if self.lone.as_ref().map(|lone| lone.leader) != leader {
            self.lone = leader.map(|leader| Lone::new(leader, plan));
        }
        Ok(())
    }

    fn adopt(&mut self, watch: Arc<Watch>) {
        let Shared { kernel, passes, counted, notes } = &*self.shared;
        if !watch.missed.is_empty() {
            let (ids, missed) = (&watch.missed, watch.missed.len());
            let all = missed + watch.threads.len();
            notes.add(&format!(
                "perf missed {missed} of {all} threads, for want of descriptors or counters; raise `ulimit -n`. Their ids: {ids:?}"
            ));
        }
        if watch.has_raced {
            notes.add("threads kept starting while perf opened its counters, so it may have missed some");
        }
        if let Reach::Caller { is_mapped: true, .. } = watch.reach {
            let groups = &watch.threads[0].groups;
            let pages = Pages::map(groups, &passes[self.pass]);
            self.pages =
                pages.filter(|pages| *counted == Counted::Caller(Reading::User) || pages.are_cheaper(kernel, groups));
        }
        self.threads.adopt(&watch);
        self.watch = Some(watch);
    }

    #[cold]
    fn begin_outermost(&mut self, call: &Call) -> Result<()> {
        if !self.has_entered {
            self.enter()?;
        }
        self.outermost = call.depth();
        Ok(())
    }

    #[cold]
    fn leave(&mut self) {
        self.outermost = NONE_OPEN;
        if std::mem::take(&mut self.has_entered)
            && let Some(watch) = &self.watch
        {
            watch.leave();
        }
    }

    /// Outside a run, nothing would notice an idle thread waking up, so a call that counts must read them all.
    #[inline(always)]
    fn skips_idle_threads(&self, call: &Call) -> bool {
        !call.is_run() && (self.outermost == 0 || !call.is_measured())
    }

    /// A read that fails leaves the slots missing.
    #[inline(always)]
    fn read(&mut self, call: &Call, slots: &mut [Slot], edge: Edge) {
        if self.pages.as_mut().is_some_and(|pages| pages.read(slots) || pages.read_again(slots)) {
            return;
        }
        let skips_idle = self.skips_idle_threads(call);
        match &mut self.lone {
            Some(lone) if skips_idle => {
                if self.shared.kernel.read(lone.leader, &mut lone.words) {
                    for &(slot, word) in &lone.places {
                        slots[slot].set(lone.words[word]);
                    }
                }
            }
            _ => self.read_and_sum(call, slots, edge),
        }
    }

    #[inline(never)]
    fn read_and_sum(&mut self, call: &Call, slots: &mut [Slot], edge: Edge) {
        let Some(watch) = &self.watch else { return };
        let skips_idle = self.skips_idle_threads(call);
        let mut has_missed_work = false;
        if call.is_run() {
            let Some(has_idle_thread_worked) = self.threads.read_for_run(watch, edge) else { return };
            let has_new_thread = edge == Edge::Stop && watch.reach == Reach::Present && watch.has_unknown_thread();
            has_missed_work = has_idle_thread_worked || has_new_thread;
        } else if !self.threads.read_for_call(watch, edge, skips_idle) {
            return;
        }
        let set = match (has_missed_work, watch.is_partial()) {
            (true, _) => Slot::set_incomplete,
            (false, true) => Slot::set_estimated,
            (false, false) => Slot::set,
        };
        write(&self.shared.passes[self.pass], &self.threads.sums, slots, set);
    }
}

fn write(plan: &PassPlan, sums: &Sums, slots: &mut [Slot], set: fn(&mut Slot, u64)) {
    for (event, &slot) in plan.slots.iter().enumerate() {
        let mut count = 0u64;
        for term in plan.layout.terms.iter().filter(|term| term.event == event) {
            count = count.wrapping_add(sums.counts[term.descriptor].wrapping_mul(term.weight as u64));
        }
        set(&mut slots[slot], count);
    }
    for coverage in &plan.coverages {
        // A thread is on one core type at a time, so the lanes' times add up.
        let (mut enabled, mut running) = (sums.lost, 0);
        for (lane, &time) in plan.layout.lanes.iter().zip(&sums.running) {
            if lane.uses_pmu() {
                enabled += time;
            }
            if coverage.lanes.contains(&lane.id) {
                running += time;
            }
        }
        slots[coverage.enabled_slot].set(enabled);
        slots[coverage.running_slot].set(running);
    }
}

impl Reader for PerfReader {
    const HAS_QUICK_READ: bool = true;

    /// The outermost call switches the counters on and off, so this is for the calls inside it.
    #[inline(always)]
    fn try_quick_read(&self, call: &Call, slots: &mut [Slot]) -> bool {
        call.depth() > self.outermost && self.pages.as_ref().is_some_and(|pages| pages.read(slots))
    }

    fn prepare(&mut self, pass: u32) -> Result<()> {
        self.leave();
        if self.pass != pass as usize {
            self.rest();
            self.pass = pass as usize;
        }
        self.enter()
    }

    fn rest(&mut self) {
        self.leave();
        self.pages = None;
        self.lone = None;
        self.watch = None;
    }

    #[inline]
    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        if self.outermost == NONE_OPEN {
            self.begin_outermost(call)?;
        }
        self.read(call, slots, Edge::Start);
        Ok(())
    }

    #[inline]
    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.read(call, slots, Edge::Stop);
        self.cancel(call);
        Ok(())
    }

    #[inline]
    fn cancel(&mut self, call: &Call) {
        if call.depth() == self.outermost {
            self.leave();
        }
    }
}

impl Drop for PerfReader {
    fn drop(&mut self) {
        self.leave();
    }
}
