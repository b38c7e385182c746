//! One thread's runs and its stack of open calls.

mod log;
mod probe;

use crate::fold::{Batch, Folder};
use crate::schedule::{Outcome, Turn};
use crate::session::{Session, lock};
use crate::sites::{RUN, ShapeCache, SiteData};
use crate::stats::Stats;
use crate::{Error, ErrorKind, Result, Site, fail};
use log::{Log, MAX_DEPTH};
use opmeter_sdk::Tensor;
use opmeter_sdk::abi::OpmeterSite;
use opmeter_sdk::host::INCOMPLETE;
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

pub struct Recorder {
    session: Arc<Session>,
    log: Log,
    /// The site of each open call; null while the executor has not named it.
    open: Box<[*const OpmeterSite; MAX_DEPTH]>,
    /// Open calls. Those past the limit are not measured, and stay part of their parent.
    depth: usize,
    /// A start at this depth or more leaves the fast path. It is zero outside a run.
    start_limit: usize,
    /// A stop with this much in the log leaves the fast path. It is zero for calls outside a run.
    log_limit: usize,
    turn: Option<Turn>,
    /// For each run that was begun inside the open one, the calls that were open then.
    inner_runs: Vec<usize>,
    shapes: ShapeCache,
    folder: Folder,
    stats: Arc<Mutex<Stats>>,
    thread: u64,
}

/// The record that collectors see.
#[inline(always)]
fn record(site: *const SiteData) -> *const OpmeterSite {
    // SAFETY: the session keeps its sites, and the recorder keeps the session.
    unsafe { &(*site).abi.raw }
}

#[inline(always)]
fn id_of(site: *const OpmeterSite) -> u64 {
    // SAFETY: as in `record`, and no caller passes null.
    unsafe { (*site).id }
}

/// The session's own site for one that may be another profiler's.
#[inline(always)]
fn own(session: &Session, site: &SiteData) -> *const SiteData {
    #[cold]
    fn adopt(session: &Session, foreign: &SiteData) -> *const SiteData {
        Arc::as_ptr(&session.intern(foreign.key()))
    }
    if site.owner == session.id { site } else { adopt(session, site) }
}

impl Recorder {
    pub fn new(session: Arc<Session>) -> Self {
        let stats = Arc::new(Mutex::new(Stats::new(session.plan.columns.len())));
        lock(&session.stats).push(Arc::clone(&stats));
        Self {
            log: Log::new(Arc::clone(&session)),
            session,
            open: Box::new([null(); MAX_DEPTH]),
            depth: 0,
            start_limit: 0,
            log_limit: 0,
            turn: None,
            inner_runs: Vec::new(),
            shapes: ShapeCache::default(),
            folder: Folder::default(),
            stats,
            // SAFETY: `gettid` has no preconditions.
            thread: unsafe { libc::syscall(libc::SYS_gettid) } as u64,
        }
    }

    /// Whether a run or a call is open.
    pub fn is_busy(&self) -> bool {
        self.turn.is_some()
    }

    /// The needs of the open run's pass; outside a run, of any pass.
    #[inline]
    pub fn needs(&self) -> u32 {
        let passes = &self.session.plan.passes;
        self.turn.map_or_else(|| passes.iter().fold(0, |all, pass| all | pass.needs), |turn| passes[turn.pass].needs)
    }

    /// This session's site for `site` with these tensors' shapes.
    #[inline(always)]
    pub fn row(&mut self, site: &SiteData, shapes: &[Tensor<'_>]) -> *const OpmeterSite {
        // SAFETY: as in `record`.
        let site = unsafe { &*own(&self.session, site) };
        record(if shapes.is_empty() { site } else { self.shapes.row(site, shapes, |key| self.session.intern(key)) })
    }

    /// `site` is null, or came from `row`.
    #[inline(always)]
    pub fn start(&mut self, site: *const OpmeterSite, tensors: Option<&[Tensor<'_>]>) {
        if self.depth >= self.start_limit && !self.make_room() {
            return;
        }
        let depth = self.depth + 1;
        self.open[self.depth % MAX_DEPTH] = site;
        self.depth = depth;
        self.log.showing(tensors, |log| log.start(depth, site));
    }

    /// For a call outside a run, or too deep. Returns whether it is to be measured.
    #[cold]
    fn make_room(&mut self) -> bool {
        if self.turn.is_none() {
            self.begin(true);
        }
        let fits = self.depth < MAX_DEPTH;
        self.depth += usize::from(!fits);
        fits
    }

    /// Takes the innermost call off the stack, and gives its depth and site. `None` for one that was too deep.
    #[inline(always)]
    fn pop(&mut self) -> Result<Option<(usize, *const OpmeterSite)>> {
        let depth = self.depth;
        let Some(&site) = self.open.get(depth.wrapping_sub(1)) else { return self.pop_unmeasured().map(|()| None) };
        self.depth -= 1;
        Ok(Some((depth, site)))
    }

    #[cold]
    fn pop_unmeasured(&mut self) -> Result<()> {
        if self.depth == 0 {
            fail!(Hook, "a call was stopped or cancelled, but none is open on this thread");
        }
        self.depth -= 1;
        if self.depth == MAX_DEPTH {
            self.session.note_run(format!("calls past the limit of {MAX_DEPTH} on depth are part of their parent"));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn stop(&mut self, tensors: Option<&[Tensor<'_>]>) -> Result<()> {
        let Some((depth, site)) = self.pop()? else { return Ok(()) };
        if site.is_null() {
            return Err(self.refuse_unnamed(depth));
        }
        self.log.showing(tensors, |log| log.stop(depth, site, id_of(site)));
        self.after_call();
        Ok(())
    }

    #[cold]
    fn refuse_unnamed(&mut self, depth: usize) -> Error {
        self.log.cancel(depth, null());
        self.after_call();
        Error::new(ErrorKind::Hook, "a call that was started with no site must be stopped with one")
    }

    pub fn stop_as(&mut self, name: impl FnOnce() -> Site) -> Result<()> {
        if let Some((depth, _)) = self.pop()? {
            self.log.stop_then_name(depth, || {
                let site = record(own(&self.session, &name().0));
                (site, id_of(site))
            });
            self.after_call();
        }
        Ok(())
    }

    pub fn cancel(&mut self) -> Result<()> {
        if let Some((depth, site)) = self.pop()? {
            self.log.cancel(depth, site);
            self.after_call();
        }
        Ok(())
    }

    /// Cancels the calls that a failure outside any run left open.
    pub fn cancel_loose_calls(&mut self) {
        while self.turn.is_some_and(|turn| turn.is_loose) && self.cancel().is_ok() {}
    }

    /// Ends a run that turned out to be a worker's share of another thread's run.
    pub fn end_run_as_loose(&mut self) {
        if let (Some(turn), true) = (self.turn, self.depth == 0 && self.inner_runs.is_empty()) {
            self.log.as_run(|log| log.cancel(0, null()));
            self.turn = Some(lock(&self.session.schedule).loosen(turn));
            self.end(Outcome::Complete);
        }
    }

    #[inline(always)]
    fn after_call(&mut self) {
        if self.log.used() >= self.log_limit {
            self.end_or_flush();
        }
    }

    #[inline(never)]
    fn end_or_flush(&mut self) {
        if self.depth == 0 && self.turn.is_some_and(|turn| turn.is_loose) {
            self.end(Outcome::Complete);
        } else if self.log.used() >= self.log.batch() {
            self.flush();
        }
    }

    /// A run that is begun inside another, or inside a call, is part of it.
    pub fn begin_run(&mut self) {
        match self.turn {
            Some(_) => self.inner_runs.push(self.depth),
            None => self.begin(false),
        }
    }

    /// Cancels the calls that the run left open, and ends it.
    pub fn end_run(&mut self, outcome: Outcome) -> Result<()> {
        let inner = self.inner_runs.pop();
        while self.depth > inner.unwrap_or(0) {
            self.cancel()?;
        }
        match (inner, self.turn) {
            (Some(_), _) => return Ok(()),
            (None, None) => fail!(Hook, "a run was ended, but none is open on this thread"),
            _ if outcome == Outcome::Cancelled => self.log.as_run(|log| log.cancel(0, null())),
            _ => self.log.as_run(|log| log.stop(0, null(), RUN as u64)),
        }
        self.end(outcome);
        Ok(())
    }

    #[inline(never)]
    fn begin(&mut self, is_loose: bool) {
        let turn = lock(&self.session.schedule).begin(is_loose);
        self.turn = Some(turn);
        (self.start_limit, self.log_limit) = (MAX_DEPTH, if is_loose { 0 } else { self.log.batch() });
        self.log.select(turn.pass, !turn.is_warmup);
        if !is_loose {
            self.log.as_run(|log| log.start(0, null()));
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        let Some(turn) = self.turn else { return };
        let batch =
            Batch { session: &self.session, pass: &self.session.plan.passes[turn.pass], turn, thread: self.thread };
        self.log.drain(|events| {
            if !turn.is_warmup {
                self.folder.fold(&batch, events, &mut lock(&self.stats));
            }
        });
    }

    #[inline(never)]
    fn end(&mut self, mut outcome: Outcome) {
        let Some(turn) = self.turn else { return };
        if outcome == Outcome::Cancelled {
            self.log.drain(|_| ())
        } else {
            self.flush()
        }
        (self.turn, self.start_limit) = (None, 0);
        self.inner_runs.clear();
        self.folder.clear();

        let session = &*self.session;
        let mut stats = lock(&self.stats);
        if outcome == Outcome::Complete && stats.row(RUN).iter().any(|cell| cell.staged.marks & INCOMPLETE != 0) {
            outcome = Outcome::Incomplete;
        }
        let verdict = lock(&session.schedule).end(turn, outcome);
        if !verdict.counts {
            session.room_for_calls.fetch_add(stats.discard(), Relaxed);
            return;
        }
        stats.commit(&session.plan.passes[turn.pass].columns, !turn.is_loose, |column, run| {
            let cause = match () {
                () if verdict.overlapped && column.is_shared => {
                    "it counts all threads, and calls on several threads overlapped"
                }
                () if run.marks & INCOMPLETE != 0 => {
                    "a thread that had been idle began to work, and that run has its share as unattributed"
                }
                () => return false,
            };
            session.note_run(format!("`{}` is an estimate: {cause}", session.plan.metrics[column.metric].name));
            true
        });
        drop(stats);
        if verdict.should_calibrate {
            self.calibrate(turn.pass);
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.inner_runs.clear();
        // It fails only when no run is open, and then there is nothing to cancel.
        let _ = self.end_run(Outcome::Cancelled);
        let mut all = lock(&self.session.stats);
        all.retain(|stats| !Arc::ptr_eq(stats, &self.stats));
        if !self.session.is_dropped.load(Relaxed) {
            lock(&all[0]).merge(&lock(&self.stats));
        }
    }
}
