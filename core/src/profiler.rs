//! The hooks that executors call.

use crate::config::{Config, Settings};
use crate::error::Result;
use crate::executor::Executor;
use crate::lock::lock;
use crate::note::Note;
use crate::phase::PhaseName;
use crate::recorder::{Recorder, RunToken};
use crate::report::Report;
use crate::schedule::{Goal, Outcome};
use crate::session::{Overhead, Session};
use crate::site::{Shapes, Site, SiteData, SiteId, SiteInfo};
use crate::{snapshot, threads};
use indexmap::IndexMap;
use opmeter_sdk::{Need, Tensor};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What a driven loop makes unless the config says otherwise.
const DEFAULT_GOAL: Goal = Goal { warmup: 2, runs: 10 };
/// A simulator is slow, and gives the same counts each time.
const SIMULATED_GOAL: Goal = Goal { warmup: 1, runs: 1 };

/// Measures nested calls, on any number of threads.
///
/// Each thread marks its own runs. A call on a thread with no open run joins the latest run that is open on another
/// thread, and takes locks to do so. In a forked child, the profiler does nothing.
pub struct Profiler {
    /// A copy of the session's, so that a hook need not follow the pointer.
    session_id: u64,
    is_enabled: AtomicBool,
    pub(crate) session: Arc<Session>,
}

/// An open run. Dropping it without [`Run::end`], as on an error or a panic, makes it a failed run.
#[must_use]
pub struct Run<'a> {
    profiler: &'a Profiler,
    /// `None` once the run has ended.
    token: Option<RunToken>,
}

impl Run<'_> {
    /// Ends the run, and makes its calls count. Calls that are still open are cancelled.
    pub fn end(mut self) {
        self.close(Outcome::Completed);
    }

    fn close(&mut self, outcome: Outcome) {
        if let Some(token) = self.token.take() {
            self.profiler.close_run(token, outcome);
        }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.close(Outcome::Failed);
    }
}

impl Profiler {
    /// Loads the collectors and chooses who counts what.
    pub fn new(config: Config) -> Result<Self> {
        Self::for_executor(config, Executor::PLAIN)
    }

    /// Lends this thread's recorder. `None` where the profiler does nothing, as in a forked child.
    #[inline(always)]
    pub(crate) fn with_recorder<T>(&self, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        threads::with(self.session_id, &self.session, work)
    }

    #[inline(always)]
    fn hook(&self, work: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
        if self.is_enabled() { self.with_recorder(work).unwrap_or(Ok(())) } else { Ok(()) }
    }

    /// Interns a site. It takes a lock, so do it once, outside any call.
    pub fn site(&self, name: &str, op: &str, device: &str) -> Site {
        self.intern(&SiteInfo::new(name, op, device))
    }

    /// Interns a site with its shapes, for an executor that gives shapes as text and no tensors.
    pub fn site_with_shapes(&self, name: &str, op: &str, device: &str, shapes: &str) -> Site {
        self.intern_with_shapes(&SiteInfo::new(name, op, device), Shapes::from_text(shapes))
    }

    /// Begins a run on this thread, in the thread's [phase](crate::phase): one execution of the model.
    /// Inside another run, it is part of that one.
    pub fn begin_run(&self) -> Run<'_> {
        self.begin_run_of("")
    }

    /// Begins a run of the model with this name, for a program that has several. Each model gets its own warm-up,
    /// passes, rows and totals.
    ///
    /// ```
    /// # use opmeter_core::{Config, Profiler};
    /// let profiler = Profiler::new(Config::new())?;
    /// for model in ["encoder", "decoder", "decoder"] {
    ///     let run = profiler.begin_run_of(model);
    ///     // The model's calls come here.
    ///     run.end();
    /// }
    /// let decoder = &profiler.report().phases[1];
    /// assert_eq!((decoder.model.as_str(), decoder.runs.counted), ("decoder", 2));
    /// # Ok::<(), opmeter_core::Error>(())
    /// ```
    pub fn begin_run_of(&self, model: &str) -> Run<'_> {
        Run { profiler: self, token: Some(self.open_run(model)) }
    }

    /// Starts a call.
    #[inline]
    pub fn start(&self, site: &Site) {
        if self.is_enabled() {
            self.start_enabled(site);
        }
    }

    fn start_enabled(&self, site: &Site) {
        self.with_recorder(|recorder| recorder.start(&site.0));
    }

    /// Starts a call with its inputs. Their shapes choose the row.
    #[inline]
    pub fn start_with(&self, site: &Site, inputs: &[Tensor<'_>]) {
        if self.is_enabled() {
            self.start_enabled_with(site, inputs);
        }
    }

    fn start_enabled_with(&self, site: &Site, inputs: &[Tensor<'_>]) {
        self.with_recorder(|recorder| recorder.start_with(&site.0, inputs));
    }

    /// Starts a call that is named only by [`Profiler::stop_as`].
    pub fn start_unnamed(&self) {
        if self.is_enabled() {
            self.with_recorder(|recorder| recorder.start_unnamed(None));
        }
    }

    /// Stops this thread's innermost open call. It is an error if there is none.
    #[inline]
    pub fn stop(&self) -> Result<()> {
        if self.is_enabled() { self.stop_enabled() } else { Ok(()) }
    }

    fn stop_enabled(&self) -> Result<()> {
        self.with_recorder(|recorder| recorder.stop(None)).unwrap_or(Ok(()))
    }

    /// Stops this thread's innermost open call, and shows its outputs to the collectors.
    pub fn stop_with(&self, outputs: &[Tensor<'_>]) -> Result<()> {
        self.hook(|recorder| recorder.stop(Some(outputs)))
    }

    /// Stops this thread's innermost open call, and gives it its site. `site` is called after the clock has
    /// stopped, and not at all in a run that is left out.
    pub fn stop_as(&self, site: impl FnOnce() -> Site) -> Result<()> {
        self.hook(|recorder| recorder.stop_as(site))
    }

    /// Gives up this thread's innermost open call. What it cost stays part of its parent.
    pub fn cancel(&self) -> Result<()> {
        self.hook(Recorder::cancel)
    }

    /// Whether this thread's open run has a metric with this need, so that an executor builds nothing in vain.
    /// Outside a run, whether any run may.
    #[inline]
    pub fn needs(&self, need: Need) -> bool {
        self.with_recorder(|recorder| recorder.needs() & need as u32 != 0).unwrap_or(false)
    }

    /// Switches the hooks on or off, for all threads. Do it between runs. A run that begins while they are off
    /// is accounted for as unseen.
    pub fn set_enabled(&self, is_enabled: bool) {
        if !is_enabled {
            self.session.times_switched_off.fetch_add(1, Relaxed);
        }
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
        let mut run_once = || {
            let run = self.begin_run();
            model().map(|()| run.end())
        };
        if self.is_inside_run() {
            return run_once();
        }
        self.drive();
        while self.runs_left() > 0 {
            run_once()?;
        }
        Ok(())
    }

    /// Adds an entry to the report's configuration, such as the executor's name.
    pub fn describe(&self, key: &str, value: impl Into<serde_json::Value>) {
        if !self.is_forked() {
            lock(&self.session.configuration).insert(key.into(), value.into());
        }
    }

    /// Adds a note to the report. The same text is shown once.
    pub fn note(&self, text: impl Into<String>) {
        if !self.is_forked() {
            self.session.note(Note::Text(text.into()));
        }
    }

    /// The runs that have ended so far, on all threads.
    pub fn report(&self) -> Report {
        if self.is_forked() {
            return Report { notes: vec![Note::Forked.to_string()], ..Report::default() };
        }
        snapshot::report(&self.session)
    }

    /// Forgets the runs that have ended. Sites stay valid, and warm-up is not made again.
    pub fn reset(&self) {
        if !self.is_forked() {
            self.session.reset();
        }
    }
}

/// The rest of the contract with opmeter's own adapters and front ends. It is not a public interface.
#[doc(hidden)]
impl Profiler {
    /// Makes a profiler that adapts to what an executor can do.
    pub fn for_executor(config: Config, executor: Executor) -> Result<Self> {
        let session = Arc::new(Session::new(config.resolve()?, executor)?);
        Ok(Self { session_id: session.id, is_enabled: AtomicBool::new(true), session })
    }

    /// Interns a site whose shapes come from the tensors of each call.
    pub fn intern(&self, info: &SiteInfo) -> Site {
        self.intern_with_shapes(info, Shapes::of(Vec::new()))
    }

    /// Interns a site with its shapes, for an executor that shows no tensors.
    pub fn intern_with_shapes(&self, info: &SiteInfo, shapes: Shapes) -> Site {
        if self.is_forked() {
            let site = Arc::new(SiteData::new(SiteId::RUN, 0, Arc::new(info.clone()), shapes));
            // C hosts hold a bare pointer, and a forked child has no table to keep the site alive.
            std::mem::forget(Arc::clone(&site));
            return Site(site);
        }
        Site(self.session.intern(info, shapes))
    }

    /// Begins a run of `model` in this thread's phase, for an adapter whose runs are not Rust scopes.
    pub fn open_run(&self, model: &str) -> RunToken {
        self.with_recorder(|recorder| recorder.open_run(model, self.is_enabled())).unwrap_or(RunToken::INERT)
    }

    /// Ends a run from `open_run`. Calls and runs that are still open inside it are cancelled.
    pub fn close_run(&self, token: RunToken, outcome: Outcome) {
        self.with_recorder(|recorder| recorder.close_run(token, outcome));
    }

    /// Ends the run that this thread began last, for callers in other languages, which hold no token.
    pub fn end_run(&self, outcome: Outcome) -> Result<()> {
        let ended = self.with_recorder(|recorder| recorder.close_innermost_run(outcome)).unwrap_or(Ok(()));
        if self.is_enabled() { ended } else { Ok(()) }
    }

    /// Whether this thread has a run or a call open, so that a run begun now would be part of that.
    pub fn is_inside_run(&self) -> bool {
        self.with_recorder(|recorder| recorder.is_busy()).unwrap_or(false)
    }

    /// Accounts for a run that the executor refused before it began, as for a wrong input.
    pub fn count_refused_run(&self, model: &str, phase: &PhaseName) {
        if !self.is_forked() {
            let mut schedule = lock(&self.session.schedule);
            let phase = schedule.phase_id(model, phase.as_str());
            schedule.phase_mut(phase).rotation.runs.failed += 1;
        }
    }

    /// As `start_unnamed`, for a worker thread that knows which model's run it works for.
    pub fn start_unnamed_for(&self, model: &str) {
        if self.is_enabled() {
            self.with_recorder(|recorder| recorder.start_unnamed(Some(model)));
        }
    }

    /// Cancels the calls that an operator's failure left open on this thread outside any run.
    pub fn cancel_calls_outside_run(&self) {
        self.with_recorder(Recorder::cancel_calls_outside_run);
    }

    /// Whether collectors would be read for a call now. If not, an adapter should skip dear work such as a fence.
    pub fn is_measuring(&self) -> bool {
        self.is_enabled() && self.with_recorder(|recorder| !recorder.is_skipping()).unwrap_or(false)
    }

    /// Asks for the config's warm-up and runs, of the model and phase that this thread runs next.
    /// `runs_left` then counts them down.
    pub fn drive(&self) {
        let default = if self.session.plan.is_simulated { SIMULATED_GOAL } else { DEFAULT_GOAL };
        let settings = self.settings();
        let goal =
            Goal { warmup: settings.warmup.unwrap_or(default.warmup), runs: settings.runs.unwrap_or(default.runs) };
        self.with_recorder(|recorder| recorder.drive(goal));
    }

    /// The runs that this thread has yet to make after `drive`.
    pub fn runs_left(&self) -> u64 {
        if self.is_enabled() { self.with_recorder(|recorder| recorder.runs_left()).unwrap_or(0) } else { 0 }
    }

    /// Gives, for each metric, what an empty call costs under an executor that declared `HookCost::AlsoItsOwn`.
    pub fn calibrated(&self, overheads: IndexMap<String, Overhead>) {
        if !self.is_forked() {
            *lock(&self.session.overhead_with_executor) = Some(overheads);
        }
    }

    /// Why the collector with this name was retired, if it was.
    pub fn failure_of(&self, name: &str) -> Option<String> {
        if self.is_forked() {
            return None;
        }
        lock(&self.session.notes).iter().find_map(|note| match note {
            Note::CollectorRetired { collector, cause } if collector == name => Some(cause.clone()),
            _ => None,
        })
    }

    /// Whether this process is a fork of the one that made the profiler.
    pub fn is_forked(&self) -> bool {
        self.session.is_forked()
    }

    /// What the user chose, from every source.
    pub fn settings(&self) -> &Settings {
        &self.session.settings
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        if self.is_forked() {
            // The collectors belong to the parent, so the child must never destroy them.
            return std::mem::forget(Arc::clone(&self.session));
        }
        self.session.is_dropped.store(true, Relaxed);
        threads::release_dropped();
    }
}
