//! Planning, beginning and ending runs.

use super::log::{BATCH, Readings};
use super::state::{BegunRun, Drive, Recorder, StoppedRun};
use crate::error::Result;
use crate::executor::Naming;
use crate::fail;
use crate::limits::MAX_DEPTH;
use crate::lock::lock;
use crate::note::Note;
use crate::phase::current_phase;
use crate::quiet::Window;
use crate::schedule::{Employer, Goal, Origin, Outcome, PlannedRun, Schedule, ScheduledRun, Treatment, Turn};
use crate::site::SiteId;
use std::marker::PhantomData;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Stands for one open run, with its model and phase, on the thread that began it. It borrows nothing, so an
/// adapter can keep it from one callback to another. Give it back to `Profiler::close_run` or `Profiler::stop_run`.
#[must_use]
pub struct RunToken {
    /// The serial of this run's `BegunRun`; zero where the profiler does nothing, as in a forked child.
    serial: u64,
    run_number: u64,
    is_measured: bool,
    _same_thread: PhantomData<*const ()>,
}

impl RunToken {
    pub(crate) const INERT: Self = Self { serial: 0, run_number: 0, is_measured: false, _same_thread: PhantomData };

    /// The number by which another thread can work for this run, or for the run that this one is part of.
    pub fn run_number(&self) -> u64 {
        self.run_number
    }

    /// Whether its calls will be in the report if it ends well. A warm-up run's will not.
    pub fn is_measured(&self) -> bool {
        self.is_measured
    }
}

impl Recorder {
    /// Whether a run or a call is open.
    pub fn is_busy(&self) -> bool {
        self.run.is_some()
    }

    /// Makes the model and phase of this thread's next run reach a goal.
    pub fn drive(&mut self, goal: Goal) {
        self.drive = Drive::FromNextRun(goal);
    }

    /// The runs that the driven loop has yet to make.
    pub fn runs_left(&self) -> u64 {
        let mut schedule = lock(&self.session.schedule);
        match self.drive {
            Drive::No => 0,
            Drive::FromNextRun(goal) => goal.all_runs(schedule.rules),
            Drive::Phase(phase) => schedule.phase_mut(phase).rotation.runs_left(),
        }
    }

    /// Gives a run of `model` its turn, in the thread's phase or else in `default_phase`. A run whose treatment is
    /// `forced` takes no turn in the rotation.
    pub fn plan_run(&mut self, model: &str, default_phase: &str, forced: Option<Treatment>) -> PlannedRun {
        self.settle_stopped_run(Outcome::Completed);
        let own_phase = current_phase();
        let phase = if own_phase.as_str().is_empty() { default_phase } else { own_phase.as_str() };
        take_turn(&mut lock(&self.session.schedule), &mut self.drive, model, phase, forced)
    }

    /// Begins a run of `model` in the thread's phase. Inside another run, or inside a call, it is part of that.
    pub fn open_run(&mut self, model: &str, forced: Option<Treatment>) -> RunToken {
        match self.run {
            None => {
                let planned = self.plan_run(model, "", forced);
                self.begin_outermost_run(planned);
            }
            Some(outer) if outer.origin == Origin::OwnRun && current_phase() != self.phase_at_start => {
                self.session.note_about_runs(Note::PhaseChangedInsideRun);
            }
            Some(_) => (),
        }
        self.new_token()
    }

    /// Begins a run that was planned. If the thread is busy, it becomes part of that work, and its turn is unseen.
    pub fn open_planned_run(&mut self, planned: PlannedRun) -> RunToken {
        if self.is_busy() {
            self.session.drop_planned_run(planned, Outcome::Unseen);
        } else {
            self.begin_outermost_run(planned);
        }
        self.new_token()
    }

    fn new_token(&mut self) -> RunToken {
        self.last_serial += 1;
        self.begun_runs.push(BegunRun { serial: self.last_serial, open_calls: self.open_calls() });
        let run_number = self.run.map_or(0, |run| run.number);
        let is_measured = self.run.is_some_and(|run| run.treatment == Treatment::Measure);
        RunToken { serial: self.last_serial, run_number, is_measured, _same_thread: PhantomData }
    }

    fn begin_outermost_run(&mut self, planned: PlannedRun) {
        self.settle_stopped_run(Outcome::Completed);
        self.phase_at_start = current_phase();
        self.switched_off_at_start = self.session.times_switched_off.load(Relaxed);
        self.has_failed_inner_run = false;
        self.tokens = 0;
        // Everything that may allocate comes before the run's window opens.
        self.begun_runs.reserve(1);
        if self.session.executor.naming == Naming::AtStop {
            self.logged_details.reserve(BATCH);
        }
        let run = lock(&self.session.schedule).begin_run(planned);
        if run.treatment == Treatment::Measure && self.session.executor.counting.is_of_runs() {
            self.session.waiting.begin();
        }

        self.begin_recording(run);
        if run.treatment.reads_collectors() {
            self.log_limit = self.log.batch();
            self.log.as_run(|log| log.start(0, null()));
        } else if run.treatment.is_timed_unprofiled() && self.session.plan.clock.is_some() {
            self.unprofiled_since = Some(Instant::now());
        }
    }

    pub fn add_tokens(&mut self, tokens: u64) {
        self.tokens += tokens;
    }

    /// Keeps the open run out of the unprofiled latency.
    pub fn stop_timing_unprofiled(&mut self) {
        self.unprofiled_since = None;
    }

    pub(super) fn begin_call_outside_run(&mut self, employer: Employer<'_>) {
        self.settle_stopped_run(Outcome::Completed);
        let run = lock(&self.session.schedule).begin_call_outside_run(employer, current_phase().as_str());
        self.begin_recording(run);
        self.log_limit = 0;
    }

    fn begin_recording(&mut self, run: ScheduledRun) {
        self.window = Some(Window::open());
        self.run = Some(run);
        let readings = match run.treatment {
            Treatment::Measure => Readings::Reported,
            Treatment::WarmUp => Readings::NotReported,
            Treatment::Unsampled | Treatment::Unhooked | Treatment::Unseen => return,
        };
        self.start_limit = MAX_DEPTH;
        self.log.set_names(run.names);
        self.log.select(run.pass, readings);
    }

    pub(super) fn end_recording(&mut self) {
        self.run = None;
        self.window = None;
        self.start_limit = 0;
        self.begun_runs.clear();
    }

    /// Closes the window of the token's run, and of whatever is still open inside it. `has_failed` is what is known so
    /// far. Returns false, doing nothing, if that run has ended already.
    pub fn stop_run(&mut self, token: RunToken, has_failed: bool) -> bool {
        let Some(place) = self.begun_runs.iter().rposition(|begun| begun.serial == token.serial) else { return false };
        self.stop_begun_run(place, has_failed);
        true
    }

    /// Gives the outcome of the run that this thread stopped last.
    pub fn settle_run(&mut self, outcome: Outcome) {
        self.has_failed_inner_run |= self.is_busy() && outcome == Outcome::Failed;
        self.settle_stopped_run(outcome);
    }

    /// Ends the run that was begun last.
    pub fn close_innermost_run(&mut self, outcome: Outcome) -> Result<()> {
        let Some(innermost) = self.begun_runs.len().checked_sub(1) else {
            self.cancel_calls_down_to(0);
            fail!(Hook, "a run was ended, but none is open on this thread");
        };
        self.stop_begun_run(innermost, outcome == Outcome::Failed);
        self.settle_run(outcome);
        Ok(())
    }

    fn stop_begun_run(&mut self, place: usize, has_failed: bool) {
        self.cancel_calls_down_to(self.begun_runs[place].open_calls);
        self.begun_runs.truncate(place);
        if let Some(run) = self.run
            && run.origin == Origin::OwnRun
            && place == 0
        {
            self.stop_outermost_run(run, has_failed);
        }
    }

    #[inline(never)]
    fn stop_outermost_run(&mut self, run: ScheduledRun, has_failed: bool) {
        if run.treatment.reads_collectors() && has_failed {
            self.log.as_run(|log| log.cancel(0, null()));
        } else if run.treatment.reads_collectors() {
            self.log.as_run(|log| log.stop(0, null(), SiteId::RUN));
        }
        let unprofiled_time = self.unprofiled_since.take().map(|began| began.elapsed());
        self.end_recording();
        let mut schedule = lock(&self.session.schedule);
        let (overlapped, worker_calls) = (schedule.end_recording(&run), schedule.close_to_workers(&run));
        self.stopped = Some(StoppedRun { run, overlapped, worker_calls, unprofiled_time });
    }

    /// Cancels the calls that an operator's failure left open outside any run.
    pub fn cancel_calls_outside_run(&mut self) {
        if self.run.is_some_and(|run| run.origin != Origin::OwnRun) {
            self.cancel_calls_down_to(0);
        }
    }
}

fn take_turn(
    schedule: &mut Schedule,
    drive: &mut Drive,
    model: &str,
    phase: &str,
    forced: Option<Treatment>,
) -> PlannedRun {
    let phase = schedule.phase_id(model, phase);
    let rotation = &mut schedule.phase_mut(phase).rotation;
    if let Drive::FromNextRun(goal) = *drive {
        rotation.drive(goal);
        *drive = Drive::Phase(phase);
    }
    PlannedRun { phase, turn: forced.map_or_else(|| rotation.begin(), Turn::without_collectors) }
}

/// A run that its thread leaves open has failed. The thread's statistics outlive it.
impl Drop for Recorder {
    fn drop(&mut self) {
        self.cancel_calls_down_to(0);
        if let Some(run) = self.run {
            self.stop_outermost_run(run, true);
            self.settle_stopped_run(Outcome::Failed);
        }
        self.settle_stopped_run(Outcome::Completed);
        let mut all = lock(&self.session.stats);
        all.of_live_threads.retain(|stats| !Arc::ptr_eq(stats, &self.stats));
        if !self.session.is_dropped.load(Relaxed) {
            all.of_exited_threads.merge(&lock(&self.stats));
        }
    }
}
