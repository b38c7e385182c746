//! The hooks: summing the groups of the threads that work.

use crate::group::{Groups, HEAD, Lane, PassPlan, Target};
use crate::kernel::{self, Kernel};
use crate::user::Pages;
use opmeter_sdk::{Call, Notes, Reader, Result, Slot, anyhow};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub struct Shared {
    kernel: Arc<Kernel>,
    passes: Vec<PassPlan>,
    all_threads: bool,
    from_user_space: bool,
    notes: Notes,
    /// Calling threads share their watch of all threads, or each would take counters of its own.
    watches: Mutex<Vec<Weak<Watch>>>,
}

impl Shared {
    pub fn new(
        kernel: Arc<Kernel>,
        passes: Vec<PassPlan>,
        all_threads: bool,
        from_user_space: bool,
        notes: Notes,
    ) -> Self {
        let watches = Mutex::new(passes.iter().map(|_| Weak::new()).collect());
        Self { kernel, passes, all_threads, from_user_space, notes, watches }
    }

    /// One inheriting group for each thread there is covers those, and all that they go on to make.
    fn watch_all(&self, pass: usize, census: u64) -> Result<Arc<Watch>> {
        let mut watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(watch) = watches[pass].upgrade().filter(|watch| watch.serves(pass, census)) {
            return Ok(watch);
        }
        let lanes = &self.passes[pass].lanes;
        let mut tries = 0;
        loop {
            let list = || {
                kernel::threads()
                    .map_err(|why| anyhow!("cannot list this process's threads ({why}); set `threads = \"caller\"`"))
            };
            let threads = list()?;
            let room = (kernel::descriptor_budget() / lanes.iter().map(|lane| lane.attrs.len()).sum::<usize>()).max(1);
            let mut watch =
                Watch { kernel: Arc::clone(&self.kernel), pass, census, threads: Vec::new(), missed: Vec::new() };
            for &thread in &threads {
                if watch.threads.len() >= room {
                    watch.missed.push(thread);
                    continue;
                }
                match Groups::open(&self.kernel, lanes, Target::Family(thread)) {
                    Ok(groups) => watch.threads.push((thread, groups)),
                    Err(why) if why.raw_os_error() == Some(libc::ESRCH) => (),
                    Err(why) if watch.threads.is_empty() => {
                        return Err(anyhow!(
                            "cannot count all threads ({why}), which needs Linux 5.13; set `threads = \"caller\"`"
                        ));
                    }
                    Err(_) => watch.missed.push(thread),
                }
            }
            // A thread that was born meanwhile may or may not have inherited a group, so start over.
            tries += 1;
            let newborn: Vec<_> = list()?.into_iter().filter(|thread| !threads.contains(thread)).collect();
            if !newborn.is_empty() && tries < 8 {
                continue;
            }
            if !watch.missed.is_empty() {
                let (missed, all) = (&watch.missed, threads.len());
                self.notes.add(&format!("perf missed {} of {all} threads, for want of descriptors or counters; raise `ulimit -n`. Their ids: {missed:?}", missed.len()));
            }
            if !newborn.is_empty() {
                self.notes.add("threads kept starting while perf opened its counters, so it may have missed some");
                watch.missed.extend(newborn);
            }
            let watch = Arc::new(watch);
            watches[pass] = Arc::downgrade(&watch);
            return Ok(watch);
        }
    }
}

/// The open groups of one pass. Only the current pass is open, so passes never compete for counters.
struct Watch {
    kernel: Arc<Kernel>,
    pass: usize,
    census: u64,
    threads: Vec<(i32, Groups)>,
    missed: Vec<i32>,
}

impl Watch {
    /// A daemon closes all descriptors at once, so one of them speaks for the rest.
    fn serves(&self, pass: usize, census: u64) -> bool {
        let was_closed = || self.threads.first().is_some_and(|(_, groups)| groups.was_closed(&self.kernel));
        self.pass == pass && self.census == census && !was_closed()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.threads.iter_mut().for_each(|(_, groups)| groups.close(&self.kernel));
    }
}

/// The usual case, which needs no sums.
struct Lone {
    leader: i32,
    /// Each slot, with the word of a group read that goes into it.
    places: Vec<(usize, usize)>,
    words: Vec<u64>,
}

impl Lone {
    fn new(leader: i32, plan: &PassPlan) -> Self {
        let counts = plan.lanes[0].events.iter().enumerate().map(|(at, &event)| (plan.slots[event], HEAD + at));
        let times = plan.coverage.into_iter().flat_map(|(enabled, running)| [(enabled, 1), (running, 2)]);
        Self { leader, places: counts.chain(times).collect(), words: vec![1; HEAD + plan.slots.len()] }
    }
}

pub struct PerfReader {
    shared: Arc<Shared>,
    /// Before `watch`, so that the pages are unmapped first.
    pages: Option<Pages>,
    watch: Option<Arc<Watch>>,
    /// For each thread that has been through a run: whether it has ever worked in one.
    has_worked: HashMap<i32, bool>,
    /// Places in the watch, with the caller last. The first `idle` are read only between runs.
    order: Vec<usize>,
    idle: usize,
    /// Each thread's sums at the start of the run, in that order.
    at_run_start: Vec<u64>,
    is_in_run: bool,
    /// Set when a call in a run reads one group, and that counts everything.
    lone: Option<Lone>,
    /// On a hybrid CPU: the time for which no core type's group ran.
    lost_time: u64,
    words: Vec<u64>,
    sums: Vec<u64>,
    one: Vec<u64>,
}

impl PerfReader {
    pub fn new(shared: Arc<Shared>) -> Self {
        let most = shared.passes.iter().map(|pass| pass.slots.len()).max().unwrap_or(0);
        Self {
            shared,
            pages: None,
            watch: None,
            has_worked: HashMap::new(),
            order: Vec::new(),
            idle: 0,
            at_run_start: Vec::new(),
            is_in_run: false,
            lone: None,
            lost_time: 0,
            words: vec![1; HEAD + most],
            sums: vec![1; 2 + most],
            one: vec![1; 2 + most],
        }
    }

    fn watch_caller(&mut self, pass: usize) -> Result<Arc<Watch>> {
        let (kernel, plan) = (&self.shared.kernel, &self.shared.passes[pass]);
        let can_map = self.shared.from_user_space && plan.coverage.is_some() && plan.lanes.len() == 1;
        let mapped = can_map.then(|| Groups::open(kernel, &plan.lanes, Target::MappedCaller).ok()).flatten();
        self.pages =
            mapped.as_ref().and_then(|groups| Pages::map_if_cheaper(kernel, &groups.by_lane[0], &plan.lanes[0], plan));
        let groups = mapped.map_or_else(|| Groups::open(kernel, &plan.lanes, Target::Caller), Ok)?;
        Ok(Arc::new(Watch {
            kernel: Arc::clone(kernel),
            pass,
            census: 0,
            threads: vec![(kernel::own_thread(), groups)],
            missed: Vec::new(),
        }))
    }

    /// Reads each thread, and notes which worked in the run. Returns whether one that was not being read did.
    #[inline(never)]
    fn read_for_run(&mut self, is_start: bool) -> Option<bool> {
        let watch = self.watch.as_ref()?;
        let lanes = &self.shared.passes[watch.pass].lanes;
        let (count, width) = (self.order.len(), self.sums.len());
        let mut was_surprised = false;
        for step in 0..count {
            let at = if is_start { step } else { count - 1 - step };
            let (thread, groups) = &watch.threads[self.order[at]];
            self.one.fill(0);
            groups.add_to(&watch.kernel, lanes, &mut self.words, &mut self.one).then_some(())?;
            self.sums.iter_mut().zip(&self.one).for_each(|(sum, one)| *sum = sum.wrapping_add(*one));
            let before = &mut self.at_run_start[at * width..][..width];
            if is_start {
                before.copy_from_slice(&self.one);
            } else {
                *self.has_worked.entry(*thread).or_default() |= *before != self.one[..];
                was_surprised |= at < self.idle && before[2..] != self.one[2..];
            }
        }
        Some(was_surprised)
    }

    /// The caller's own group is read nearest to the call, so that it does not count the reading of the others.
    #[inline]
    fn read_for_call(&mut self, call: &Call, is_start: bool) -> Option<bool> {
        let watch = self.watch.as_ref()?;
        let lanes = &self.shared.passes[watch.pass].lanes;
        // Outside a run, nothing would notice an idle thread waking up.
        let threads = &self.order[if self.is_in_run || !call.is_measured() { self.idle } else { 0 }..];
        let add = |&at: &usize| watch.threads[at].1.add_to(&watch.kernel, lanes, &mut self.words, &mut self.sums);
        if is_start { threads.iter().all(add) } else { threads.iter().rev().all(add) }.then_some(false)
    }

    #[inline(always)]
    fn read(&mut self, call: &Call, slots: &mut [Slot], is_start: bool) {
        if !self.pages.as_ref().is_some_and(|pages| pages.read(slots)) {
            self.read_by_syscall(call, slots, is_start);
        }
    }

    /// A read that fails leaves the slots missing.
    #[inline(never)]
    fn read_by_syscall(&mut self, call: &Call, slots: &mut [Slot], is_start: bool) {
        if self.pages.as_mut().is_some_and(|pages| pages.read_again(slots)) {
            return;
        }
        match &mut self.lone {
            Some(lone) if (self.is_in_run || !call.is_measured()) && !call.is_run() => {
                if self.shared.kernel.read(lone.leader, &mut lone.words) {
                    lone.places.iter().for_each(|&(slot, word)| slots[slot].set(lone.words[word]));
                }
            }
            _ => _ = self.read_and_sum(call, slots, is_start),
        }
    }

    #[inline(never)]
    fn read_and_sum(&mut self, call: &Call, slots: &mut [Slot], is_start: bool) -> Option<()> {
        self.sums.fill(0);
        let was_surprised = if call.is_run() {
            self.is_in_run = is_start;
            self.read_for_run(is_start)?
        } else {
            self.read_for_call(call, is_start)?
        };
        let watch = self.watch.as_ref()?;
        let plan = &self.shared.passes[watch.pass];
        for (&slot, &sum) in plan.slots.iter().zip(&self.sums[2..]) {
            match () {
                () if was_surprised => slots[slot].set_incomplete(sum),
                () if !watch.missed.is_empty() => slots[slot].set_estimated(sum),
                () => slots[slot].set(sum),
            }
        }
        let (enabled, running) = plan.coverage?;
        let mut enabled_time = self.sums[0];
        if plan.lanes.last()?.id != 0 {
            // The lanes are read one after another, so their times never add up exactly. Only a real gap counts.
            let gap = self.sums[0].saturating_sub(self.sums[1]);
            self.lost_time = if gap > self.lost_time + 100_000 { gap } else { self.lost_time };
            enabled_time = self.sums[1] + self.lost_time;
        }
        slots[enabled].set(enabled_time);
        slots[running].set(self.sums[1]);
        Some(())
    }
}

impl Reader for PerfReader {
    fn prepare(&mut self, pass: u32) -> Result<()> {
        let pass = pass as usize;
        // A new thread is covered by its parent's group, but only a group of its own can go unread while it idles.
        let census = if self.shared.all_threads { kernel::thread_census() } else { 0 };
        let watch = match self.watch.take().filter(|watch| watch.serves(pass, census)) {
            Some(watch) => watch,
            None => {
                self.rest();
                let watch = if self.shared.all_threads {
                    self.shared.watch_all(pass, census)?
                } else {
                    self.watch_caller(pass)?
                };
                self.has_worked.retain(|known, _| watch.threads.iter().any(|(thread, _)| thread == known));
                self.has_worked.reserve(watch.threads.len());
                self.at_run_start = vec![1; watch.threads.len() * self.sums.len()];
                self.order = (0..watch.threads.len()).collect();
                watch
            }
        };
        let own = kernel::own_thread();
        let is_busy =
            |at: usize| watch.threads[at].0 == own || self.has_worked.get(&watch.threads[at].0) != Some(&false);
        self.order.sort_unstable_by_key(|&at| (is_busy(at), watch.threads[at].0 == own));
        self.idle = self.order.partition_point(|&at| !is_busy(at));
        self.is_in_run = false;
        let plan = &self.shared.passes[pass];
        let leader = match (&self.order[self.idle..], &plan.lanes[..]) {
            (&[only], [Lane { id: 0, .. }]) if watch.missed.is_empty() => Some(watch.threads[only].1.by_lane[0][0]),
            _ => None,
        };
        let kept = self.lone.take();
        self.lone =
            leader.map(|leader| kept.filter(|kept| kept.leader == leader).unwrap_or_else(|| Lone::new(leader, plan)));
        self.watch = Some(watch);
        Ok(())
    }

    fn rest(&mut self) {
        self.pages = None;
        self.lone = None;
        self.watch = None;
        self.lost_time = 0;
    }

    #[inline]
    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.read(call, slots, true);
        Ok(())
    }

    #[inline]
    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.read(call, slots, false);
        Ok(())
    }
}
