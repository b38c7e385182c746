//! The part of a profiler that only opmeter's own adapters and front ends use.

use crate::config::{Config, Settings};
use crate::error::Result;
use crate::executor::Executor;
use crate::flow::Flow;
use crate::limits::MAX_PHASES;
use crate::lock::lock;
use crate::note::Note;
use crate::profiler::Profiler;
use crate::recorder::{Recorder, RunToken};
use crate::report::{Report, Runs};
use crate::schedule::{Employer, Goal, Outcome, PlannedRun, Treatment, Turn, Unprofiled};
use crate::session::{ModelFacts, Overhead, Session};
use crate::site::{CallDetails, Shapes, Site, SiteData, SiteId, SiteInfo};
use crate::snapshot::{self, Detail};
use crate::work::Work;
use indexmap::IndexMap;
use opmeter_sdk::{Need, Tensor};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// Not a public interface.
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
        self.with_recorder(|recorder| recorder.open_run(model, self.forced_treatment())).unwrap_or(RunToken::INERT)
    }

    /// As `open_run`, for a run that the executor will not call its hook in. It is timed, and accounted for as unseen.
    pub fn open_unhooked_run(&self, model: &str) -> RunToken {
        let treatment = self.forced_treatment().or(Some(Treatment::Unhooked));
        self.with_recorder(|recorder| recorder.open_run(model, treatment)).unwrap_or(RunToken::INERT)
    }

    /// Decides whether the next run of `model` is measured. It is in this thread's phase, or else in `default_phase`.
    /// `None` where the profiler does nothing, as in a forked child.
    pub fn plan_run(&self, model: &str, default_phase: &str) -> Option<PlannedRun> {
        self.with_recorder(|recorder| recorder.plan_run(model, default_phase, self.forced_treatment()))
    }

    /// The treatment of every run while the profiler is switched off.
    fn forced_treatment(&self) -> Option<Treatment> {
        (!self.is_enabled()).then_some(Treatment::Unseen)
    }

    /// Begins a run from `plan_run`, on any thread.
    pub fn open_planned_run(&self, planned: PlannedRun) -> RunToken {
        self.with_recorder(|recorder| recorder.open_planned_run(planned)).unwrap_or(RunToken::INERT)
    }

    /// Accounts for a run from `plan_run` that never began: as failed or as warm-up, or else as unseen.
    pub fn drop_planned_run(&self, planned: PlannedRun, outcome: Outcome) {
        if !self.is_forked() {
            self.session.drop_planned_run(planned, outcome);
        }
    }

    /// Says that the executor pays for its hook in this thread's open run. If the run is not measured, it then
    /// stays out of the unprofiled latency too.
    pub fn hook_stayed_on(&self) {
        self.with_recorder(Recorder::stop_timing_unprofiled);
    }

    /// Says that this thread's open run was given so many tokens.
    pub fn add_tokens(&self, tokens: u64) {
        self.with_recorder(|recorder| recorder.add_tokens(tokens));
    }

    /// Ends a run. Calls and runs that are still open inside it are cancelled.
    pub fn close_run(&self, token: RunToken, outcome: Outcome) {
        self.with_recorder(|recorder| {
            if recorder.stop_run(token, outcome == Outcome::Failed) {
                recorder.settle_run(outcome);
            }
        });
    }

    /// The first half of `close_run`, for an adapter that learns a run's outcome only some time after its end.
    /// If `settle_run` does not follow before this thread's next run, the run has completed.
    pub fn stop_run(&self, token: RunToken) {
        self.with_recorder(|recorder| recorder.stop_run(token, false));
    }

    /// Gives the outcome of the run that this thread stopped last.
    pub fn settle_run(&self, outcome: Outcome) {
        self.with_recorder(|recorder| recorder.settle_run(outcome));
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

    /// Accounts for a run that was never begun here: as failed if the executor refused it, as warm-up if it was
    /// `Outcome::Prepared`, and otherwise as unseen.
    pub fn count_run_without_hook(&self, model: &str, phase: &str, outcome: Outcome) {
        if !self.is_forked() {
            let phase = lock(&self.session.schedule).phase_id(model, phase);
            self.drop_planned_run(PlannedRun { phase, turn: Turn::without_collectors(Treatment::Unhooked) }, outcome);
        }
    }

    /// Whether a metric of any pass has this need, whatever this thread is doing.
    pub fn may_need(&self, need: Need) -> bool {
        self.session.plan.needs() & need as u32 != 0
    }

    /// As `start_with`, for an adapter that can count a call's work. `work` is called before the call starts, once for
    /// each shape; past the limit on shapes, for each call.
    #[inline]
    pub fn start_counted(&self, site: &Site, inputs: &[Tensor<'_>], work: impl FnOnce() -> Work) {
        if self.is_enabled() {
            self.with_recorder(|recorder| recorder.start_with(&site.0, inputs, Some(work)));
        }
    }

    /// As `start_with`, for a call whose work is known only at its stop, which must be `stop_with_details`.
    #[inline]
    pub fn start_before_details(&self, site: &Site, inputs: &[Tensor<'_>]) {
        if self.is_enabled() {
            self.with_recorder(|recorder| recorder.start_with(&site.0, inputs, None::<fn() -> Work>));
        }
    }

    /// As `start_with`, for a site that has its shapes already. The tensors are only shown to collectors.
    pub fn start_showing(&self, site: &Site, inputs: &[Tensor<'_>]) {
        if self.is_enabled() {
            self.with_recorder(|recorder| recorder.start_showing(&site.0, inputs));
        }
    }

    /// As `stop_with`. `details` is called after the clock has stopped, and not at all in a run that is left out.
    pub fn stop_with_details(&self, outputs: &[Tensor<'_>], details: impl FnOnce() -> Arc<CallDetails>) -> Result<()> {
        self.hook(|recorder| recorder.stop_with_details(outputs, details))
    }

    /// Says whom the call that this thread starts next works for, if the thread has no run or call open.
    pub fn expect_call_for(&self, employer: Employer<'_>) {
        if self.is_enabled() {
            self.with_recorder(|recorder| recorder.expect_call_for(employer));
        }
    }

    /// Whether any metric of work was chosen.
    pub fn counts_work(&self) -> bool {
        self.session.plan.counts_work
    }

    /// Gives the flow of a model, from which its live bytes are known. Its sites must be this profiler's.
    pub fn describe_flow(&self, model: &str, flow: Flow) {
        self.describe_model(model, |facts| facts.flow = Some(Arc::new(flow)));
    }

    /// Says how many threads a model can use for one call, where that may differ from the configuration's `threads`.
    pub fn describe_threads(&self, model: &str, threads: u64) {
        self.describe_model(model, |facts| facts.threads = Some(threads));
    }

    /// Models past the limit get no rows of their own, so nothing is kept about them.
    fn describe_model(&self, model: &str, change: impl FnOnce(&mut ModelFacts)) {
        if self.is_forked() {
            return;
        }
        let mut models = lock(&self.session.models);
        if models.len() < MAX_PHASES || models.contains_key(model) {
            change(models.entry(model.into()).or_default());
        }
    }

    /// As `start_unnamed`, for a thread that may be a worker and knows something of the run that it works for.
    pub fn start_unnamed_for(&self, employer: Employer<'_>) {
        if self.is_enabled() {
            self.with_recorder(|recorder| recorder.start_unnamed(employer));
        }
    }

    /// As `stop_as`, for an executor that also knows a call's details.
    pub fn stop_described(&self, describe: impl FnOnce() -> (Site, Option<Arc<CallDetails>>)) -> Result<()> {
        self.hook(|recorder| recorder.stop_as(describe))
    }

    /// Cancels the calls that an operator's failure left open on this thread outside any run.
    pub fn cancel_calls_outside_run(&self) {
        self.with_recorder(Recorder::cancel_calls_outside_run);
    }

    /// Whether collectors would be read for a call now. If not, an adapter should skip dear work such as a fence.
    pub fn is_measuring(&self) -> bool {
        self.is_enabled() && self.with_recorder(|recorder| !recorder.is_skipping()).unwrap_or(false)
    }

    /// Asks for the config's warm-up and runs, of the model and phase that this thread runs next, and for runs with
    /// the hooks off beside them. `runs_left` then counts them all down.
    pub fn drive(&self) {
        let goal = self.goal();
        let unprofiled = if self.settings().sample.is_some_and(|sample| sample > 1) {
            Unprofiled::BySampling
        } else if goal.runs > 1 && self.session.plan.clock.is_some() {
            Unprofiled::AtTheEnd
        } else {
            // Whoever asks for one run gets no other, and without a clock there is nothing to compare.
            Unprofiled::None
        };
        self.with_recorder(|recorder| recorder.drive(Goal { unprofiled, ..goal }));
    }

    /// The runs that this thread has yet to make after `drive`.
    pub fn runs_left(&self) -> u64 {
        if self.is_enabled() { self.with_recorder(|recorder| recorder.runs_left()).unwrap_or(0) } else { 0 }
    }

    /// Gives, for each metric, what an empty call costs under an executor with a `HookCost` of its own.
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

    /// As `report`, with a choice of detail, and with no peaks, roofs or findings yet. The profiler must be this process's own.
    pub fn report_in(&self, detail: Detail) -> Report {
        snapshot::report(&self.session, detail)
    }

    /// A number that grows with each run that ends, whatever becomes of it, and with each call outside a run. The
    /// profiler must be this process's own.
    pub fn progress(&self) -> u64 {
        let (schedule, mut runs) = (lock(&self.session.schedule), Runs::default());
        for phase in schedule.phases() {
            runs += phase.rotation.runs;
        }
        runs.counted + runs.warmup + runs.unsampled + runs.failed + runs.unseen + schedule.calls_outside_runs
    }

    /// Takes over what the executor had told the profiler of this process's parent. It waits for no lock there,
    /// since the thread that held one is gone.
    pub fn continue_from(&self, parent: &Self) {
        fn copy<T: Clone>(from: &Mutex<T>, to: &Mutex<T>) {
            if let Ok(value) = from.try_lock() {
                lock(to).clone_from(&value);
            }
        }
        copy(&parent.session.configuration, &self.session.configuration);
        copy(&parent.session.overhead_with_executor, &self.session.overhead_with_executor);
        copy(&parent.session.notes, &self.session.notes);
    }

    /// Whether it interned this site. Another profiler's works too, but slowly.
    pub fn owns(&self, site: &Site) -> bool {
        site.0.owner == self.session_id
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
