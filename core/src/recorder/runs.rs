//! Beginning and ending runs, and the calls that a thread makes outside a run of its own.

use super::log::Readings;
use super::state::{BegunRun, CallEnd, Drive, Recorder};
use crate::error::Result;
use crate::executor::EmptyRun;
use crate::fail;
use crate::fold::Batch;
use crate::limits::MAX_DEPTH;
use crate::lock::lock;
use crate::note::Note;
use crate::phase::current_phase;
use crate::plan::Column;
use crate::schedule::{Goal, Origin, Outcome, ScheduledRun, Treatment, Verdict, WorkerCalls};
use crate::session::Session;
use crate::site::SiteId;
use crate::stats::{Kept, RowPlace, Stats, Tally};
use opmeter_sdk::host::INCOMPLETE;
use std::marker::PhantomData;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Stands for one open run, with its model and phase, on the thread that began it. It borrows nothing, so an
/// adapter can keep it from one callback to another. Give it back to `Profiler::close_run`.
#[must_use]
pub struct RunToken {
    /// The serial of this run's `BegunRun`; zero where the profiler does nothing, as in a forked child.
    serial: u64,
    _same_thread: PhantomData<*const ()>,
}

impl RunToken {
    pub(crate) const INERT: Self = Self { serial: 0, _same_thread: PhantomData };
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
        match self.drive {
            Drive::No => 0,
            Drive::FromNextRun(goal) => {
                goal.runs.saturating_mul(self.session.plan.passes.len() as u64).saturating_add(goal.warmup)
            }
            Drive::Phase(phase) => lock(&self.session.schedule).phase_mut(phase).rotation.runs_left(),
        }
    }

    /// Begins a run of `model` in the thread's phase. Inside another run, or inside a call, it is part of that.
    pub fn open_run(&mut self, model: &str, is_enabled: bool) -> RunToken {
        match self.run {
            None => self.begin_outermost_run(model, is_enabled),
            Some(outer) if outer.origin == Origin::OwnRun && current_phase() != self.phase_at_start => {
                self.session.note_about_runs(Note::PhaseChangedInsideRun);
            }
            Some(_) => (),
        }
        self.last_serial += 1;
        self.begun_runs.push(BegunRun { serial: self.last_serial, open_calls: self.open_calls() });
        RunToken { serial: self.last_serial, _same_thread: PhantomData }
    }

    fn begin_outermost_run(&mut self, model: &str, is_enabled: bool) {
        self.phase_at_start = current_phase();
        self.switched_off_at_start = self.session.times_switched_off.load(Relaxed);
        self.has_failed_inner_run = false;
        // Everything that may allocate comes before the run's window opens.
        self.begun_runs.reserve(1);
        let mut schedule = lock(&self.session.schedule);
        let phase = schedule.phase_id(model, self.phase_at_start.as_str());
        if let Drive::FromNextRun(goal) = self.drive {
            schedule.phase_mut(phase).rotation.drive(goal);
            self.drive = Drive::Phase(phase);
        }
        let run = if is_enabled { schedule.begin_run(phase) } else { schedule.begin_unseen_run(phase) };
        drop(schedule);

        self.begin_recording(run);
        if run.treatment.reads_collectors() {
            self.log_limit = self.log.batch();
            self.log.as_run(|log| log.start(0, null()));
        }
    }

    pub(super) fn begin_call_outside_run(&mut self, model: Option<&str>) {
        let run = lock(&self.session.schedule).begin_call_outside_run(model, current_phase().as_str());
        self.begin_recording(run);
        self.log_limit = 0;
    }

    fn begin_recording(&mut self, run: ScheduledRun) {
        self.run = Some(run);
        let readings = match run.treatment {
            Treatment::Measure => Readings::Reported,
            Treatment::WarmUp => Readings::NotReported,
            Treatment::Unsampled | Treatment::Unseen => return,
        };
        self.start_limit = MAX_DEPTH;
        self.log.select(run.pass, readings);
    }

    fn end_recording(&mut self) {
        self.run = None;
        self.start_limit = 0;
        self.begun_runs.clear();
        self.folder.clear();
    }

    /// Ends the token's run, and whatever is still open inside it. It does nothing if that run has ended already.
    pub fn close_run(&mut self, token: RunToken, outcome: Outcome) {
        if let Some(place) = self.begun_runs.iter().rposition(|begun| begun.serial == token.serial) {
            self.close_begun_run(place, outcome);
        }
    }

    /// Ends the run that was begun last.
    pub fn close_innermost_run(&mut self, outcome: Outcome) -> Result<()> {
        let Some(innermost) = self.begun_runs.len().checked_sub(1) else {
            self.cancel_calls_down_to(0);
            fail!(Hook, "a run was ended, but none is open on this thread");
        };
        self.close_begun_run(innermost, outcome);
        Ok(())
    }

    fn close_begun_run(&mut self, place: usize, outcome: Outcome) {
        self.cancel_calls_down_to(self.begun_runs[place].open_calls);
        self.begun_runs.truncate(place);
        if let Some(run) = self.run
            && run.origin == Origin::OwnRun
            && place == 0
        {
            self.end_outermost_run(run, outcome);
        } else if outcome == Outcome::Failed {
            self.has_failed_inner_run = true;
        }
    }

    /// Cancels the calls that an operator's failure left open outside any run.
    pub fn cancel_calls_outside_run(&mut self) {
        if self.run.is_some_and(|run| run.origin != Origin::OwnRun) {
            self.cancel_calls_down_to(0);
        }
    }

    /// Empties the log. The calls of a measured run are staged on the way.
    #[inline(never)]
    pub(super) fn fold_log(&mut self, run: ScheduledRun) {
        if run.treatment != Treatment::Measure {
            return self.log.drain(|_| ());
        }
        let session = &*self.session;
        self.log.drain(|events| {
            let mut own_stats;
            let (stats, kept) = if run.origin == Origin::OwnRun || run.origin == Origin::NoRun {
                own_stats = lock(&self.stats);
                (own_stats.of_phase(run.phase), &mut self.staged_kept)
            } else {
                let no_calls = || WorkerCalls { stats: Stats::new(session.plan.columns.len()), kept: Kept::default() };
                let calls = self.worker_calls.get_or_insert_with(no_calls);
                (&mut calls.stats, &mut calls.kept)
            };
            let pass = &session.plan.passes[run.pass];
            self.folder.fold(&mut Batch { session, pass, run, thread: self.thread, stats, kept }, events);
        });
    }

    #[inline(never)]
    fn end_outermost_run(&mut self, run: ScheduledRun, outcome: Outcome) {
        if run.treatment.reads_collectors() && outcome == Outcome::Failed {
            self.log.as_run(|log| log.cancel(0, null()));
            self.log.drain(|_| ());
        } else if run.treatment.reads_collectors() {
            self.log.as_run(|log| log.stop(0, null(), SiteId::RUN));
            self.fold_log(run);
        }
        self.end_recording();
        if self.settle_run(run, outcome) == Verdict::Count && lock(&self.session.schedule).take_calibration(run.pass) {
            self.calibrate(run.pass);
        }
    }

    /// Accounts for a run that has ended, and commits or discards its staged calls with those of its workers.
    fn settle_run(&mut self, run: ScheduledRun, outcome: Outcome) -> Verdict {
        let session = &*self.session;
        let columns = &session.plan.passes[run.pass].columns;
        let mut own_stats = lock(&self.stats);
        let stats = own_stats.of_phase(run.phase);

        let mut schedule = lock(&session.schedule);
        let overlapped = schedule.end_recording(&run);
        let mut worker_calls = schedule.close_to_workers(&run);
        if let Some(calls) = &mut worker_calls {
            stats.stage_from(&calls.stats);
            self.staged_kept.append(&mut calls.kept);
        }
        let is_empty = session.executor.empty_run == EmptyRun::HookWasOff && !stats.has_staged_calls();
        let missed_work = columns.iter().any(|column| is_incomplete(&stats.cell(RowPlace::RUN, column.index).staged));
        let outcome = match outcome {
            Outcome::Completed if is_empty => Outcome::Unseen,
            Outcome::Completed if missed_work => Outcome::Incomplete,
            other => other,
        };
        let verdict = schedule.judge(&run, outcome);
        if verdict == Verdict::Count && session.times_switched_off.load(Relaxed) != self.switched_off_at_start {
            schedule.phase_mut(run.phase).doubts.insert(Note::SwitchedInsideRun);
        }
        drop(schedule);

        if verdict == Verdict::Discard {
            stats.discard();
            self.staged_kept.release(&session.keep_budget);
            return verdict;
        }
        if self.has_failed_inner_run {
            session.note_about_runs(Note::InnerRunFailed);
        }
        stats.has_worker_calls |= worker_calls.is_some();
        stats.commit_run(columns, |column, whole_run| {
            if is_incomplete(whole_run) {
                session.note_about_runs(Note::IdleThreadWoke { metric: session.plan.name_of(column) });
            }
            saw_other_threads(session, column, overlapped) || is_incomplete(whole_run)
        });
        own_stats.kept.append(&mut self.staged_kept);
        verdict
    }

    /// Ends the outermost call of a thread that has no run of its own.
    #[inline(never)]
    pub(super) fn end_call_outside_run(&mut self, run: ScheduledRun, end: CallEnd) {
        self.fold_log(run);
        self.end_recording();
        let mut schedule = lock(&self.session.schedule);
        let overlapped = schedule.end_recording(&run);
        if run.origin == Origin::NoRun {
            drop(schedule);
            return self.commit_outside_runs(run, overlapped);
        }

        let calls = self.worker_calls.take().filter(|calls| calls.stats.has_staged_calls());
        if end == CallEnd::Stopped || calls.is_some() {
            schedule.mark_ambiguous_phases(&run);
        }
        let given_back = calls.and_then(|calls| schedule.hand_over(&run, calls));
        drop(schedule);
        if let Some(mut calls) = given_back {
            lock(&self.stats).of_phase(run.phase).stage_from(&calls.stats);
            self.staged_kept.append(&mut calls.kept);
            self.commit_outside_runs(run, overlapped);
        }
    }

    /// Commits the staged calls, which no run has taken.
    fn commit_outside_runs(&mut self, run: ScheduledRun, overlapped: bool) {
        let session = &*self.session;
        let mut own_stats = lock(&self.stats);
        let stats = own_stats.of_phase(run.phase);
        if !stats.has_staged_calls() {
            return;
        }
        let columns = &session.plan.passes[run.pass].columns;
        stats.commit_outside_runs(columns, |column| saw_other_threads(session, column, overlapped));
        own_stats.kept.append(&mut self.staged_kept);
        drop(own_stats);
        if lock(&session.schedule).take_calibration(run.pass) {
            self.calibrate(run.pass);
        }
    }
}

/// Whether a collector says that the calls of this run missed some work.
fn is_incomplete(whole_run: &Tally) -> bool {
    whole_run.marks & INCOMPLETE != 0
}

/// Whether a column holds the work of other recording threads too. If so, the report gets a note.
fn saw_other_threads(session: &Session, column: &Column, overlapped: bool) -> bool {
    let saw_others = overlapped && column.is_shared;
    if saw_others {
        session.note_about_runs(Note::ThreadsOverlapped { metric: session.plan.name_of(column) });
    }
    saw_others
}

/// A run that its thread leaves open has failed. The thread's statistics outlive it.
impl Drop for Recorder {
    fn drop(&mut self) {
        self.cancel_calls_down_to(0);
        if let Some(run) = self.run {
            self.end_outermost_run(run, Outcome::Failed);
        }
        let mut all = lock(&self.session.stats);
        all.of_live_threads.retain(|stats| !Arc::ptr_eq(stats, &self.stats));
        if !self.session.is_dropped.load(Relaxed) {
            all.of_exited_threads.merge(&lock(&self.stats));
        }
    }
}
