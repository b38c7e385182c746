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
    open: Vec<*const SiteData>,
    /// Open calls past the limit on depth. They stay part of their parent.
    too_deep: usize,
    turn: Option<Turn>,
    /// For each run that was begun inside the open one, the calls that were open then.
    inner_runs: Vec<usize>,
    shapes: ShapeCache,
    folder: Folder,
    stats: Arc<Mutex<Stats>>,
    thread: u64,
}

/// The record that collectors see, and the id.
#[inline(always)]
fn unpack(site: *const SiteData) -> (*const OpmeterSite, usize) {
    // SAFETY: the session keeps its sites, and the recorder keeps the session.
    unsafe { site.as_ref() }.map_or((null(), RUN), |site| (&site.abi.raw, site.id))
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
            open: Vec::with_capacity(MAX_DEPTH),
            too_deep: 0,
            turn: None,
            inner_runs: Vec::new(),
            shapes: ShapeCache::default(),
            folder: Folder::default(),
            stats,
            // SAFETY: `gettid` has no preconditions.
            thread: unsafe { libc::syscall(libc::SYS_gettid) } as u64,
        }
    }

    /// The needs of the open run's pass; outside a run, of any pass.
    #[inline]
    pub fn needs(&self) -> u32 {
        let passes = &self.session.plan.passes;
        self.turn.map_or_else(|| passes.iter().fold(0, |all, pass| all | pass.needs), |turn| passes[turn.pass].needs)
    }

    /// This session's site for `site` with these tensors' shapes.
    #[inline(always)]
    pub fn row(&mut self, site: &SiteData, shapes: &[Tensor<'_>]) -> *const SiteData {
        // SAFETY: as in `unpack`.
        let site = unsafe { &*own(&self.session, site) };
        if shapes.is_empty() { site } else { self.shapes.row(site, shapes, |key| self.session.intern(key)) }
    }

    /// `site` is null, or came from `row`.
    #[inline(always)]
    pub fn start(&mut self, site: *const SiteData, tensors: Option<&[Tensor<'_>]>) {
        if self.turn.is_none() {
            self.begin(true);
        }
        if self.open.len() >= MAX_DEPTH {
            self.too_deep += 1;
            return;
        }
        self.open.push(site);
        self.log.describe(self.open.len(), unpack(site).0).tensors(tensors).start();
    }

    /// Takes the innermost call off the stack. `None` for one that was too deep to be measured.
    #[inline(always)]
    fn pop(&mut self) -> Result<Option<*const SiteData>> {
        if self.too_deep > 0 {
            self.leave_the_depths();
            return Ok(None);
        }
        match self.open.pop() {
            None => {
                Err(Error::new(ErrorKind::Hook, "a call was stopped or cancelled, but none is open on this thread"))
            }
            open => Ok(open),
        }
    }

    #[inline(always)]
    pub fn stop(&mut self, tensors: Option<&[Tensor<'_>]>) -> Result<()> {
        let Some(opened) = self.pop()? else { return Ok(()) };
        if opened.is_null() {
            self.give_up(opened);
            return Err(Error::new(ErrorKind::Hook, "a call that was started with no site must be stopped with one"));
        }
        let (site, id) = unpack(opened);
        self.log.describe(self.open.len() + 1, site).tensors(tensors).stop(id);
        self.after_call();
        Ok(())
    }

    pub fn stop_as(&mut self, name: impl FnOnce() -> Site) -> Result<()> {
        if self.pop()?.is_some() {
            self.log.describe(self.open.len() + 1, null()).stop_then_name(|| unpack(own(&self.session, &name().0)));
            self.after_call();
        }
        Ok(())
    }

    pub fn cancel(&mut self) -> Result<()> {
        self.pop().map(|opened| opened.into_iter().for_each(|opened| self.give_up(opened)))
    }

    #[inline(never)]
    fn give_up(&mut self, opened: *const SiteData) {
        self.log.describe(self.open.len() + 1, unpack(opened).0).cancel();
        self.after_call();
    }

    /// Cancels the calls that a failure outside any run left open.
    pub fn cancel_loose_calls(&mut self) {
        while self.turn.is_some_and(|turn| turn.is_loose) && self.cancel().is_ok() {}
    }

    /// Ends a run that turned out to be a worker's share of another thread's run.
    pub fn end_run_as_loose(&mut self) {
        if let (Some(turn), true) = (self.turn, self.open.is_empty() && self.inner_runs.is_empty()) {
            self.log.describe(0, null()).cancel();
            self.turn = Some(lock(&self.session.schedule).loosen(turn));
            self.end(Outcome::Complete);
        }
    }

    #[cold]
    fn leave_the_depths(&mut self) {
        self.too_deep -= 1;
        if self.too_deep == 0 {
            self.session.note_run(format!("calls past the limit of {MAX_DEPTH} on depth are part of their parent"));
        }
    }

    #[inline(always)]
    fn after_call(&mut self) {
        if self.open.is_empty() && matches!(self.turn, Some(Turn { is_loose: true, .. })) {
            self.end(Outcome::Complete);
        } else if self.log.is_full() {
            self.flush();
        }
    }

    /// A run that is begun inside another, or inside a call, is part of it.
    pub fn begin_run(&mut self) {
        match self.turn {
            Some(_) => self.inner_runs.push(self.open.len() + self.too_deep),
            None => self.begin(false),
        }
    }

    /// Cancels the calls that the run left open, and ends it.
    pub fn end_run(&mut self, outcome: Outcome) -> Result<()> {
        let inner = self.inner_runs.pop();
        while self.open.len() + self.too_deep > inner.unwrap_or(0) {
            self.cancel()?;
        }
        match (inner, self.turn) {
            (Some(_), _) => return Ok(()),
            (None, None) => fail!(Hook, "a run was ended, but none is open on this thread"),
            _ if outcome == Outcome::Cancelled => self.log.describe(0, null()).cancel(),
            _ => self.log.describe(0, null()).stop(RUN),
        }
        self.end(outcome);
        Ok(())
    }

    #[inline(never)]
    fn begin(&mut self, is_loose: bool) {
        let turn = lock(&self.session.schedule).begin(is_loose);
        self.turn = Some(turn);
        self.log.select(turn.pass, !turn.is_warmup);
        if !is_loose {
            self.log.describe(0, null()).start();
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
        self.turn = None;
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
