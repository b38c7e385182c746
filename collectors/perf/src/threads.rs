//! Summing the groups of the threads that work. One that has never worked in a run is read only between runs.

use crate::group::{HEAD, Sums};
use crate::watch::Watch;
use std::collections::HashMap;

/// The end of a run or a call at which counters are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Start,
    Stop,
}

/// What one reader knows about the threads of its watch.
pub struct Threads {
    /// For each thread that has been through a run: whether it has ever worked in one.
    has_worked: HashMap<i32, bool>,
    /// Places in the watch: the idle threads, then the others, and the caller last.
    order: Vec<usize>,
    idle: usize,
    /// Each thread's readings at the start of the run, in that order.
    at_run_start: Vec<Sums>,
    words: Vec<u64>,
    one: Sums,
    /// The result of the last read.
    pub sums: Sums,
}

impl Threads {
    pub fn new() -> Self {
        let (one, sums) = (Sums::new(&[]), Sums::new(&[]));
        Self {
            has_worked: HashMap::new(),
            order: Vec::new(),
            idle: 0,
            at_run_start: Vec::new(),
            words: Vec::new(),
            one,
            sums,
        }
    }

    /// Makes room for all that reading a new watch needs.
    pub fn adopt(&mut self, watch: &Watch) {
        self.has_worked.retain(|known, _| watch.threads.iter().any(|thread| thread.id == *known));
        self.has_worked.reserve(watch.threads.len());
        self.order = (0..watch.threads.len()).collect();
        (self.one, self.sums) = (Sums::new(&watch.lanes), Sums::new(&watch.lanes));
        self.at_run_start = vec![self.one.clone(); watch.threads.len()];
        self.words = vec![1; HEAD + self.one.counts.len()];
    }

    /// Decides which threads are read at each call from now on, and returns their places in the watch.
    pub fn choose_busy(&mut self, watch: &Watch, caller: i32) -> &[usize] {
        let id = |place: usize| watch.threads[place].id;
        let is_busy = |place: usize| id(place) == caller || self.has_worked.get(&id(place)) != Some(&false);
        self.order.sort_unstable_by_key(|&place| (is_busy(place), id(place) == caller));
        self.idle = self.order.partition_point(|&place| !is_busy(place));
        &self.order[self.idle..]
    }

    /// Reads each thread, and notes which worked in the run. Returns whether one that was not being read did.
    #[inline(never)]
    pub fn read_for_run(&mut self, watch: &Watch, edge: Edge) -> Option<bool> {
        self.sums.clear();
        let mut has_idle_thread_worked = false;
        for step in 0..self.order.len() {
            let at = if edge == Edge::Start { step } else { self.order.len() - 1 - step };
            let thread = &watch.threads[self.order[at]];
            self.one.clear();
            if !thread.groups.add_to(&watch.kernel, &mut self.words, &mut self.one) {
                return None;
            }
            self.sums.add(&self.one);
            let before = &mut self.at_run_start[at];
            if edge == Edge::Start {
                std::mem::swap(before, &mut self.one);
            } else {
                *self.has_worked.entry(thread.id).or_default() |= *before != self.one;
                has_idle_thread_worked |= at < self.idle && before.counts != self.one.counts;
            }
        }
        Some(has_idle_thread_worked)
    }

    /// The caller's own group is read nearest to the call, so that it does not count the reading of the others.
    #[inline]
    pub fn read_for_call(&mut self, watch: &Watch, edge: Edge, skips_idle: bool) -> bool {
        self.sums.clear();
        let places = &self.order[if skips_idle { self.idle } else { 0 }..];
        let add = |&place: &usize| watch.threads[place].groups.add_to(&watch.kernel, &mut self.words, &mut self.sums);
        match edge {
            Edge::Start => places.iter().all(add),
            Edge::Stop => places.iter().rev().all(add),
        }
    }
}
