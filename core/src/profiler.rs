//! The hooks that executors call.

use crate::config::{Config, Settings};
use crate::error::Result;
use crate::executor::Executor;
use crate::lock::lock;
use crate::note::Note;
use crate::recorder::{Recorder, RunToken};
use crate::report::Report;
use crate::schedule::{Employer, Goal, Outcome, Unprofiled};
use crate::session::Session;
use crate::site::{Shapes, Site, SiteInfo};
use crate::snapshot::{self, Detail};
use crate::threads;
use crate::work::Work;
use opmeter_sdk::{Need, Tensor};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What a driven loop makes unless the config says otherwise.
const DEFAULT_GOAL: Goal = Goal { warmup: 2, runs: 10, unprofiled: Unprofiled::None };
/// A simulator is slow, and gives the same counts each time.
const SIMULATED_GOAL: Goal = Goal { warmup: 1, runs: 1, unprofiled: Unprofiled::None };

/// Measures nested calls, on any number of threads.
///
/// Each thread marks its own runs. A call on a thread with no open run joins the latest run that is open on another
/// thread, and takes locks to do so. In a forked child, the profiler does nothing.
pub struct Profiler {
    /// A copy of the session's, so that a hook need not follow the pointer.
    pub(crate) session_id: u64,
    pub(crate) is_enabled: AtomicBool,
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
    pub(crate) fn hook(&self, work: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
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
        self.with_recorder(|recorder| recorder.start_with(&site.0, inputs, Some(Work::default)));
    }

    /// Starts a call that is named only by [`Profiler::stop_as`].
    pub fn start_unnamed(&self) {
        self.start_unnamed_for(Employer::Unknown);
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
        self.hook(|recorder| recorder.stop_as(|| (site(), None)))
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
        self.with_recorder(|recorder| recorder.drive(self.goal()));
        while self.runs_left() > 0 {
            run_once()?;
        }
        Ok(())
    }

    /// The config's warm-up and runs, and no others.
    pub(crate) fn goal(&self) -> Goal {
        let default = if self.session.plan.is_simulated { SIMULATED_GOAL } else { DEFAULT_GOAL };
        let Settings { warmup, runs, .. } = self.settings();
        Goal { warmup: warmup.unwrap_or(default.warmup), runs: runs.unwrap_or(default.runs), ..default }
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

    /// The runs that have ended so far, on all threads. The first report with a `roof` on a machine measures its peaks,
    /// which takes under a second.
    pub fn report(&self) -> Report {
        if self.is_forked() {
            return Report { notes: vec![Note::Forked.to_string()], ..Report::default() };
        }
        snapshot::explained(snapshot::report(&self.session, Detail { has_kept_calls: true, is_mergeable: false }))
    }

    /// Forgets the runs that have ended. Sites stay valid, and warm-up is not made again.
    pub fn reset(&self) {
        if !self.is_forked() {
            self.session.reset();
        }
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
