//! What becomes of calls that have ended: they are staged, and then counted or discarded with their run.

use super::state::{CallEnd, Recorder, StoppedRun};
use crate::ending::wait_if_ending;
use crate::executor::{EmptyRun, HookCost};
use crate::fold::Batch;
use crate::lock::lock;
use crate::note::Note;
use crate::plan::Column;
use crate::schedule::{Origin, Outcome, ScheduledRun, Treatment, Verdict, WorkerCalls};
use crate::session::Session;
use crate::stats::{DetailSums, Kept, RowPlace, Stats, Tally};
use opmeter_sdk::host::INCOMPLETE;
use std::sync::atomic::Ordering::Relaxed;

impl Recorder {
    /// Empties the log. The calls of a measured run are staged on the way.
    #[inline(never)]
    pub(super) fn fold_log(&mut self, run: ScheduledRun) {
        if run.treatment != Treatment::Measure {
            return self.discard_log();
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
            for (site, details) in self.logged_details.drain(..) {
                stats.stage_details(site, DetailSums::of_call(details));
            }
        });
    }

    fn discard_log(&mut self) {
        self.log.drain(|_| ());
        self.logged_details.clear();
    }

    /// Counts or discards the run that is stopped, if there is one.
    pub(super) fn settle_stopped_run(&mut self, outcome: Outcome) {
        let Some(stopped) = self.stopped.take() else { return };
        let run = stopped.run;
        if run.treatment.reads_collectors() && matches!(outcome, Outcome::Failed | Outcome::Prepared) {
            self.discard_log();
        } else if run.treatment.reads_collectors() {
            self.fold_log(run);
        }
        self.folder.clear();
        let verdict = self.judge(stopped, outcome);
        wait_if_ending();
        if verdict == Verdict::Count && self.is_calibration_due(run) {
            self.calibrate(run.pass);
        }
    }

    /// For a run that has just been counted.
    fn is_calibration_due(&self, run: ScheduledRun) -> bool {
        let mut schedule = lock(&self.session.schedule);
        // Such an executor's first calls may be of loading data, before it has the threads whose counters are dear to read.
        let follows_models = matches!(self.session.executor.hook_cost, HookCost::AddedToOurs { .. });
        schedule.take_calibration(run.pass)
            || follows_models && schedule.phases()[run.phase.0].rotation.runs.counted <= 2
    }

    /// Accounts for a run that has ended, and commits or discards its staged calls with those of its workers.
    fn judge(&mut self, stopped: StoppedRun, outcome: Outcome) -> Verdict {
        let StoppedRun { run, overlapped, mut worker_calls, unprofiled_time } = stopped;
        let session = &*self.session;
        let columns = &session.plan.passes[run.pass].columns;
        let mut own_stats = lock(&self.stats);
        let stats = own_stats.of_phase(run.phase);

        if let Some(time) = unprofiled_time.filter(|_| !matches!(outcome, Outcome::Failed | Outcome::Prepared)) {
            stats.unprofiled.count(time.as_nanos() as i64);
            stats.unprofiled_tokens += self.tokens;
        }
        if let Some(calls) = worker_calls.as_mut().filter(|_| outcome != Outcome::Failed) {
            stats.stage_from(&calls.stats);
            // The workers' calls lie inside the run's window, so they come out of its unattributed part.
            for column in columns.iter().filter(|column| session.plan.spans_threads(column)) {
                let whole_run = &mut stats.cell_mut(RowPlace::RUN, column.index).staged;
                if whole_run.calls > 0 {
                    whole_run.nested = whole_run.nested.wrapping_add(calls.stats.staged_self_sum(column.index));
                }
            }
        }
        if let Some(calls) = &mut worker_calls {
            self.staged_kept.append(&mut calls.kept);
        }
        let is_empty = session.executor.empty_run == EmptyRun::HookWasOff && !stats.has_staged_calls();
        let missed_work = columns.iter().any(|column| is_incomplete(&stats.cell(RowPlace::RUN, column.index).staged));
        let outcome = match outcome {
            Outcome::Completed if is_empty => Outcome::Unseen,
            Outcome::Completed if missed_work => Outcome::Incomplete,
            other => other,
        };
        let mut schedule = lock(&session.schedule);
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
        stats.tokens += self.tokens;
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
        self.folder.clear();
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
        let mut schedule = lock(&session.schedule);
        schedule.calls_outside_runs += 1;
        if schedule.take_calibration(run.pass) {
            drop(schedule);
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
