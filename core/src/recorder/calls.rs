//! Starting and stopping calls. This is the hot path; whatever is rare is in a function that is marked cold.

use super::log::Named;
use super::state::{CallEnd, Recorder, id_of, record_of};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::limits::MAX_DEPTH;
use crate::note::Note;
use crate::schedule::{Employer, Origin};
use crate::session::Session;
use crate::site::{CallDetails, Shapes, Site, SiteData, TensorUse};
use crate::work::Work;
use opmeter_sdk::Tensor;
use opmeter_sdk::abi::OpmeterSite;
use std::ptr::null;
use std::sync::Arc;

/// A measured call that was just taken off the stack.
struct OpenCall {
    /// 1 for a call that is in no other.
    depth: usize,
    /// Null if the executor has not named it.
    site: *const OpmeterSite,
}

/// The session's own site for one that may be another profiler's.
#[inline(always)]
pub(super) fn own_site<'a>(session: &'a Session, site: &'a SiteData) -> &'a SiteData {
    #[cold]
    fn adopt<'a>(session: &'a Session, foreign: &SiteData) -> &'a SiteData {
        let own = session.intern(&foreign.info, Shapes::from_text(foreign.shapes.text()));
        // SAFETY: a session keeps every site that it interned for as long as it lives.
        unsafe { &*Arc::as_ptr(&own) }
    }
    if site.owner == session.id { site } else { adopt(session, site) }
}

impl Recorder {
    /// Whether the open run is one that no collector is read for.
    pub fn is_skipping(&self) -> bool {
        self.run.is_some_and(|run| !run.treatment.reads_collectors())
    }

    /// The `OPMETER_NEEDS_` flags of what this thread is recording; outside a run, those of any pass.
    #[inline]
    pub fn needs(&self) -> u32 {
        match &self.run {
            Some(run) if run.treatment.reads_collectors() => self.session.plan.passes[run.pass].needs,
            Some(_) => 0,
            None => self.session.plan.needs(),
        }
    }

    /// Starts a call with no tensors.
    #[inline(always)]
    pub fn start(&mut self, site: &SiteData) {
        if self.admit_call() {
            let site = if site.owner == self.session_id { site } else { own_site(&self.session, site) };
            self.push(record_of(site), None);
        }
    }

    /// Starts a call whose tensors' shapes choose its row. `work` is called only for shapes that have none yet.
    /// Without it, the call's details must come with its stop.
    #[inline(always)]
    pub fn start_with(&mut self, site: &SiteData, tensors: &[Tensor<'_>], work: Option<impl FnOnce() -> Work>) {
        if !self.admit_call() {
            return;
        }
        let session = &*self.session;
        let site = if site.owner == self.session_id { site } else { own_site(session, site) };
        let row = match tensors {
            [] => site,
            _ => self.shapes.row(
                site,
                tensors,
                |shapes| session.intern(&site.info, shapes),
                |row| match work.filter(|_| session.plan.counts_work) {
                    None => (),
                    Some(work) if row.is_overflow() => {
                        self.logged_details.push((row.id, Arc::new(CallDetails::of_work(work()))))
                    }
                    Some(work) => _ = row.work.get_or_init(work),
                },
            ),
        };
        let is_hidden = self.log.wants_tensors() && site.info.tensor_use == TensorUse::PassesOn;
        self.push(record_of(row), Some(if is_hidden { &[] } else { tensors }));
    }

    /// Starts a call whose tensors are only shown to collectors.
    pub fn start_showing(&mut self, site: &SiteData, tensors: &[Tensor<'_>]) {
        if self.admit_call() {
            let record = record_of(own_site(&self.session, site));
            self.push(record, Some(tensors));
        }
    }

    /// Starts a call that gets its site when it stops. Outside a run, it joins that of its employer.
    pub fn start_unnamed(&mut self, employer: Employer<'_>) {
        self.expect_call_for(employer);
        if self.admit_call() {
            self.push(null(), None);
        }
    }

    /// Outside a run, joins that of the employer. A call must start next.
    pub fn expect_call_for(&mut self, employer: Employer<'_>) {
        if self.run.is_none() {
            self.begin_call_outside_run(employer);
        }
    }

    /// Returns whether a call that starts now is measured. If not, it is counted, so that its stop is ignored too.
    #[inline(always)]
    fn admit_call(&mut self) -> bool {
        self.depth < self.start_limit || self.admit_unusual_call()
    }

    /// For a call that is outside a run, too deep, or in a run that is left out.
    #[cold]
    fn admit_unusual_call(&mut self) -> bool {
        if self.run.is_none() {
            self.begin_call_outside_run(Employer::Unknown);
        }
        if self.depth < self.start_limit {
            return true;
        }
        if self.is_skipping() {
            self.skipped_calls += 1;
            return false;
        }
        if self.depth == MAX_DEPTH {
            self.session.note_about_runs(Note::TooDeep);
        }
        self.depth += 1;
        false
    }

    #[inline(always)]
    fn push(&mut self, site: *const OpmeterSite, tensors: Option<&[Tensor<'_>]>) {
        let depth = self.depth + 1;
        // The depth is below the limit here. The remainder only spares the bounds check.
        self.open_sites[self.depth % MAX_DEPTH] = site;
        self.depth = depth;
        self.log.showing(tensors, |log| log.start(depth, site));
    }

    /// Takes the innermost call off the stack. `None` for one that was ignored, which needs nothing more.
    #[inline(always)]
    fn pop(&mut self, end: CallEnd) -> Result<Option<OpenCall>> {
        let depth = self.depth;
        // One check serves for all that is unusual: the depth is zero in a run that is left out, and when no call is open.
        let Some(&site) = self.open_sites.get(depth.wrapping_sub(1)) else {
            return self.pop_ignored(end).map(|()| None);
        };
        self.depth = depth - 1;
        Ok(Some(OpenCall { depth, site }))
    }

    #[cold]
    fn pop_ignored(&mut self, end: CallEnd) -> Result<()> {
        if self.depth > MAX_DEPTH {
            self.depth -= 1;
        } else if self.skipped_calls > 0 {
            self.skipped_calls -= 1;
        } else {
            fail!(Hook, "a call was stopped or cancelled, but none is open on this thread");
        }
        self.after_unusual_call(end);
        Ok(())
    }

    #[inline(always)]
    pub fn stop(&mut self, tensors: Option<&[Tensor<'_>]>) -> Result<()> {
        let Some(OpenCall { depth, site }) = self.pop(CallEnd::Stopped)? else { return Ok(()) };
        if site.is_null() {
            return Err(self.refuse_unnamed(depth));
        }
        self.log.showing(tensors, |log| log.stop(depth, site, id_of(site)));
        self.after_call(CallEnd::Stopped);
        Ok(())
    }

    /// Stops the innermost call, and only then asks for its details.
    pub fn stop_with_details(
        &mut self,
        tensors: &[Tensor<'_>],
        details: impl FnOnce() -> Arc<CallDetails>,
    ) -> Result<()> {
        let Some(OpenCall { depth, site }) = self.pop(CallEnd::Stopped)? else { return Ok(()) };
        if site.is_null() {
            return Err(self.refuse_unnamed(depth));
        }
        self.log.showing(Some(tensors), |log| log.stop(depth, site, id_of(site)));
        self.logged_details.push((id_of(site), details()));
        self.after_call(CallEnd::Stopped);
        Ok(())
    }

    #[cold]
    fn refuse_unnamed(&mut self, depth: usize) -> Error {
        self.log.cancel(depth, null());
        self.after_call(CallEnd::Cancelled);
        Error::new(ErrorKind::Hook, "a call that was started with no site must be stopped with one")
    }

    /// Stops the innermost call, and only then asks for its site, and for its details.
    pub fn stop_as(&mut self, describe: impl FnOnce() -> (Site, Option<Arc<CallDetails>>)) -> Result<()> {
        if let Some(call) = self.pop(CallEnd::Stopped)? {
            self.log.stop_then_name(call.depth, || {
                let (site, details) = describe();
                let record = record_of(own_site(&self.session, &site.0));
                let node = details.as_ref().and_then(|details| details.node.as_ref()).map_or(null(), Arc::as_ptr);
                self.logged_details.extend(details.map(|details| (id_of(record), details)));
                Named { site: record, id: id_of(record), node }
            });
            self.after_call(CallEnd::Stopped);
        }
        Ok(())
    }

    pub fn cancel(&mut self) -> Result<()> {
        if let Some(call) = self.pop(CallEnd::Cancelled)? {
            self.log.cancel(call.depth, call.site);
            self.after_call(CallEnd::Cancelled);
        }
        Ok(())
    }

    #[inline(always)]
    fn after_call(&mut self, end: CallEnd) {
        if self.log.used() >= self.log_limit {
            self.after_unusual_call(end);
        }
    }

    /// For a call that was outside a run, that filled the log, or that was ignored.
    #[inline(never)]
    fn after_unusual_call(&mut self, end: CallEnd) {
        match self.run {
            Some(run) if run.origin != Origin::OwnRun && self.open_calls() == 0 => {
                self.end_call_outside_run(run, end);
            }
            Some(run) if self.log.used() >= self.log.batch() => self.fold_log(run),
            _ => (),
        }
    }

    pub(super) fn open_calls(&self) -> usize {
        self.depth + self.skipped_calls
    }

    /// Cancels the innermost calls until only so many are open.
    pub(super) fn cancel_calls_down_to(&mut self, open_calls: usize) {
        while self.open_calls() > open_calls && self.cancel().is_ok() {}
    }
}
