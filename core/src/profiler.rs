//! The hooks that executors call.

use crate::recorder::Recorder;
use crate::schedule::Outcome;
use crate::session::{Overhead, Session, lock};
use crate::sites::SiteData;
use crate::{Config, Report, Result, Site, threads};
use opmeter_sdk::{Need, Tensor};
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Measures nested calls, on any number of threads.
///
/// Each thread marks its own runs. A call on a thread with no open run still counts, in the latest run's
/// pass, but it takes locks. In a forked child, the profiler does nothing.
pub struct Profiler {
    id: u64,
    is_enabled: AtomicBool,
    pub(crate) session: Arc<Session>,
}

/// An open run. Dropping it without [`Run::end`], as on an error or a panic, cancels it.
#[must_use]
pub struct Run<'a> {
    /// `None` when the profiler was off, or the run has ended.
    profiler: Option<&'a Profiler>,
    _same_thread: std::marker::PhantomData<*const ()>,
}

impl Run<'_> {
    /// Ends the run, and makes its calls count. Calls that are still open are cancelled.
    pub fn end(mut self) {
        self.close(Outcome::Complete);
    }

    fn close(&mut self, outcome: Outcome) {
        self.profiler.take().and_then(|profiler| profiler.with(|recorder| recorder.end_run(outcome)));
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.close(Outcome::Cancelled);
    }
}

impl Profiler {
    /// Loads the collectors and chooses who counts what.
    pub fn new(config: Config) -> Result<Self> {
        let session = Arc::new(Session::new(config.resolve()?.0)?);
        Ok(Self { id: session.id, is_enabled: AtomicBool::new(true), session })
    }

    #[inline(always)]
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        threads::with(self.id, &self.session, work)
    }

    #[inline(always)]
    fn hook(&self, work: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
        if self.is_enabled() { self.with(work).unwrap_or(Ok(())) } else { Ok(()) }
    }

    /// Interns a site. It takes a lock, so do it once, outside any call.
    pub fn site(&self, name: &str, op: &str, device: &str) -> Site {
        self.site_with_shapes(name, op, device, "")
    }

    /// The same, for an executor that gives shapes as text and no tensors.
    pub fn site_with_shapes(&self, name: &str, op: &str, device: &str, shapes: &str) -> Site {
        let key = [name, op, device, shapes];
        if self.session.is_forked() {
            let site = Arc::new(SiteData::new(0, 0, key));
            // C hosts hold a bare pointer, and a forked child has no table to keep it alive.
            std::mem::forget(Arc::clone(&site));
            return Site(site);
        }
        Site(self.session.intern(key))
    }

    /// Begins a run on this thread: one execution of the model. Inside another run, it is part of that one.
    pub fn begin_run(&self) -> Run<'_> {
        let begun = self.is_enabled() && self.with(Recorder::begin_run).is_some();
        Run { profiler: begun.then_some(self), _same_thread: std::marker::PhantomData }
    }

    /// Starts a call.
    #[inline]
    pub fn start(&self, site: &Site) {
        if self.is_enabled() {
            self.start_plain(site);
        }
    }

    fn start_plain(&self, site: &Site) {
        self.with(|recorder| {
            let row = recorder.row(&site.0, &[]);
            recorder.start(row, None);
        });
    }

    /// Starts a call with its inputs. Their shapes choose the row.
    #[inline]
    pub fn start_with(&self, site: &Site, inputs: &[Tensor<'_>]) {
        if self.is_enabled() {
            self.start_showing(site, inputs, inputs);
        }
    }

    /// Starts a call whose row has the shapes of `arguments`, and whose collectors see only `shown`.
    #[doc(hidden)]
    pub fn start_showing(&self, site: &Site, arguments: &[Tensor<'_>], shown: &[Tensor<'_>]) {
        self.with(|recorder| {
            let row = recorder.row(&site.0, arguments);
            recorder.start(row, Some(shown));
        });
    }

    /// Starts a call that is named only by [`Profiler::stop_as`].
    pub fn start_unnamed(&self) {
        if self.is_enabled() {
            self.with(|recorder| recorder.start(null(), None));
        }
    }

    /// Stops this thread's innermost open call. It is an error if there is none.
    #[inline]
    pub fn stop(&self) -> Result<()> {
        if self.is_enabled() { self.stop_plain() } else { Ok(()) }
    }

    fn stop_plain(&self) -> Result<()> {
        self.with(|recorder| recorder.stop(None)).unwrap_or(Ok(()))
    }

    /// The same, with the call's outputs.
    pub fn stop_with(&self, outputs: &[Tensor<'_>]) -> Result<()> {
        self.hook(|recorder| recorder.stop(Some(outputs)))
    }

    /// The same, and gives the call its site. `site` is called after the clock has stopped.
    pub fn stop_as(&self, site: impl FnOnce() -> Site) -> Result<()> {
        self.hook(|recorder| recorder.stop_as(site))
    }

    /// Gives up this thread's innermost open call. What it cost stays part of its parent.
    pub fn cancel(&self) -> Result<()> {
        self.hook(Recorder::cancel)
    }

    /// Whether this thread's open run has a metric with this need, so that an executor builds nothing in vain.
    #[inline]
    pub fn needs(&self, need: Need) -> bool {
        self.with(|recorder| recorder.needs() & need as u32 != 0).unwrap_or(false)
    }

    /// Switches the hooks on or off, for all threads. Do it between runs.
    pub fn set_enabled(&self, is_enabled: bool) {
        self.is_enabled.store(is_enabled, Relaxed);
    }

    /// Whether the hooks are on.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.is_enabled.load(Relaxed)
    }

    /// Calls `model` for the warm-up and then for each run of each pass, and marks the runs. It stops at an error.
    /// Inside an open run, it calls `model` once, as part of that run.
    pub fn measure<E>(&self, mut model: impl FnMut() -> Result<(), E>) -> Result<(), E> {
        self.drive();
        while self.runs_left() > 0 {
            let run = self.begin_run();
            model()?;
            run.end();
            // Inside another run, this was only a part of that one, and no number of them would count.
            if self.with(|recorder| recorder.is_busy()) != Some(false) {
                break;
            }
        }
        Ok(())
    }

    /// Adds an entry to the report's configuration, such as the executor's name.
    pub fn describe(&self, key: &str, value: impl Into<serde_json::Value>) {
        if !self.session.is_forked() {
            lock(&self.session.configuration).insert(key.into(), value.into());
        }
    }

    /// Adds a note to the report. The same text is shown once.
    pub fn note(&self, text: impl Into<String>) {
        if !self.session.is_forked() {
            lock(&self.session.notes).insert(text.into());
        }
    }

    /// The runs that have ended so far, on all threads.
    pub fn report(&self) -> Report {
        if self.session.is_forked() {
            return Report {
                notes: vec!["this process is a fork: only its parent was profiled".into()],
                ..Report::default()
            };
        }
        crate::snapshot::report(&self.session)
    }

    /// Forgets the runs that have ended. Sites stay valid, and warm-up is not made again.
    pub fn reset(&self) {
        let session = &*self.session;
        if !session.is_forked() {
            let freed = lock(&session.stats).iter().map(|stats| lock(stats).reset()).sum();
            session.room_for_calls.fetch_add(freed, Relaxed);
            lock(&session.schedule).reset();
            lock(&session.run_notes).clear();
        }
    }
}

/// For opmeter's own front ends, whose loops and runs are not Rust scopes.
#[doc(hidden)]
impl Profiler {
    /// Asks for the config's warm-up and runs, which `runs_left` then counts down.
    pub fn drive(&self) {
        let (session, settings) = (&*self.session, &self.session.settings);
        let (warmup, runs) = if session.plan.is_simulated { (1, 1) } else { (2, 10) };
        if !session.is_forked() {
            lock(&session.schedule).drive(settings.warmup.unwrap_or(warmup), settings.runs.unwrap_or(runs));
        }
    }

    pub fn runs_left(&self) -> u64 {
        if self.session.is_forked() || !self.is_enabled() { 0 } else { lock(&self.session.schedule).runs_left() }
    }

    /// Ends a run whose guard was forgotten.
    pub fn end_run(&self, succeeded: bool) -> Result<()> {
        let outcome = if succeeded { Outcome::Complete } else { Outcome::Cancelled };
        let ended = self.with(|recorder| recorder.end_run(outcome)).unwrap_or(Ok(()));
        if self.is_enabled() { ended } else { Ok(()) }
    }

    pub fn end_run_as_loose(&self) {
        self.with(Recorder::end_run_as_loose);
    }

    pub fn cancel_loose_calls(&self) {
        self.with(Recorder::cancel_loose_calls);
    }

    /// Sets what an empty call costs inside and outside its window, where the executor adds to our hooks.
    pub fn set_executor_overhead(&self, metric: &str, inside: f64, outside: f64) {
        if !self.session.is_forked() {
            lock(&self.session.executor_overhead).insert(metric.into(), Overhead { inside, outside });
        }
    }

    pub fn is_forked(&self) -> bool {
        self.session.is_forked()
    }

    pub fn settings(&self) -> &crate::Settings {
        &self.session.settings
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        if self.session.is_forked() {
            return std::mem::forget(Arc::clone(&self.session));
        }
        self.session.is_dropped.store(true, Relaxed);
        threads::release_dropped();
    }
}
