//! The schedule that all threads of a profiler share: its models and phases, and the runs that are open.

use super::rotation::{Rotation, Rules};
use super::run::{Origin, Outcome, ScheduledRun, Treatment, Verdict};
use crate::limits::MAX_PHASES;
use crate::note::Note;
use crate::stats::{Kept, PhaseId, Stats};
use fastrand::Rng;
use hashbrown::HashMap;
use indexmap::IndexSet;

const OTHER_MODELS: &str = "(other models)";
const OTHER_PHASES: &str = "(other phases)";

/// One model in one phase.
pub struct ScheduledPhase {
    pub model: String,
    pub phase: String,
    pub rotation: Rotation,
    /// Why all its values are estimates, if they are.
    pub doubts: IndexSet<Note>,
}

/// Calls that threads with no run of their own made for another thread's run. They are staged, as that run's own are.
pub struct WorkerCalls {
    pub stats: Stats,
    pub kept: Kept,
}

struct OpenRun {
    run: ScheduledRun,
    worker_calls: Option<WorkerCalls>,
}

/// Where a worker's calls have gone.
pub enum Handover {
    /// Into the run that they joined, whose fate they share.
    InItsRun,
    /// Nowhere: that run has ended, so they are handed back.
    RunHasEnded(WorkerCalls),
}

pub struct Schedule {
    rules: Rules,
    sample_random: Rng,
    /// In the order of their ids.
    phases: Vec<ScheduledPhase>,
    /// By model, and then by phase.
    ids: HashMap<String, HashMap<String, PhaseId>>,
    /// Oldest first.
    open_runs: Vec<OpenRun>,
    runs_begun: u64,
    /// The pass of the latest run, which calls outside any run are measured in.
    latest_pass: usize,
    recording_threads: u64,
    /// How often a thread began to record while another was recording.
    overlaps: u64,
    /// For each pass, how often its hooks have been calibrated.
    calibrations: Vec<u8>,
}

impl Schedule {
    pub fn new(rules: Rules, sample_seed: Option<u64>) -> Self {
        Self {
            rules,
            sample_random: sample_seed.map_or_else(Rng::new, Rng::with_seed),
            phases: Vec::new(),
            ids: HashMap::new(),
            open_runs: Vec::new(),
            runs_begun: 0,
            latest_pass: 0,
            recording_threads: 0,
            overlaps: 0,
            calibrations: vec![0; rules.passes],
        }
    }

    /// Every model and phase so far, in the order of their ids.
    pub fn phases(&self) -> &[ScheduledPhase] {
        &self.phases
    }

    pub fn phase_mut(&mut self, id: PhaseId) -> &mut ScheduledPhase {
        &mut self.phases[id.0]
    }

    /// Whether some runs went to the phase that takes those past the limit.
    pub fn is_past_the_limit(&self) -> bool {
        self.phases.len() > MAX_PHASES
    }

    pub fn phase_id(&mut self, model: &str, phase: &str) -> PhaseId {
        let (model, phase) = match self.ids.get(model).map(|phases| phases.get(phase)) {
            Some(Some(&id)) => return id,
            _ if self.phases.len() < MAX_PHASES => (model, phase),
            Some(None) => (model, OTHER_PHASES),
            None => (OTHER_MODELS, OTHER_PHASES),
        };
        let add_phase = || {
            let mut rotation = Rotation::new(self.rules, self.sample_random.fork());
            if model.is_empty() {
                // A run that is marked by hand names no model, but is usually around one that is warm already.
                let others = self.phases.iter().filter(|other| other.phase == phase);
                rotation.skip_warmups(others.map(|other| other.rotation.warmups_done).max().unwrap_or(0));
            }
            self.phases.push(ScheduledPhase {
                model: model.into(),
                phase: phase.into(),
                rotation,
                doubts: IndexSet::new(),
            });
            PhaseId(self.phases.len() - 1)
        };
        *self.ids.entry_ref(model).or_default().entry_ref(phase).or_insert_with(add_phase)
    }

    /// Begins a run that is warm-up, unsampled or measured, as its phase's rotation says.
    pub fn begin_run(&mut self, phase: PhaseId) -> ScheduledRun {
        let (treatment, pass) = self.phases[phase.0].rotation.begin();
        if treatment.reads_collectors() {
            self.latest_pass = pass;
        }
        self.open_run(phase, treatment, pass)
    }

    /// Begins a run while the profiler is switched off. It takes no turn in its phase's rotation.
    pub fn begin_unseen_run(&mut self, phase: PhaseId) -> ScheduledRun {
        self.open_run(phase, Treatment::Unseen, 0)
    }

    fn open_run(&mut self, phase: PhaseId, treatment: Treatment, pass: usize) -> ScheduledRun {
        self.runs_begun += 1;
        let (number, overlaps_before) = (self.runs_begun, self.begin_recording());
        let run = ScheduledRun { number, phase, pass, treatment, origin: Origin::Marked, overlaps_before };
        self.open_runs.push(OpenRun { run, worker_calls: None });
        run
    }

    /// For a call on a thread with no open run. It joins the latest open run, of `model` if that is given.
    /// With no such run it is measured by itself, in `phase`.
    pub fn begin_call_outside_run(&mut self, model: Option<&str>, phase: &str) -> ScheduledRun {
        let overlaps_before = self.begin_recording();
        // Past the limit on phases, a model's runs may be under a name that it shares with others.
        let model = model
            .map(|model| if self.is_past_the_limit() && !self.ids.contains_key(model) { OTHER_MODELS } else { model });
        let is_of_model = |open: &&OpenRun| model.is_none_or(|model| self.phases[open.run.phase.0].model == model);
        if let Some(open) = self.open_runs.iter().rfind(is_of_model) {
            let origin = if model.is_some() { Origin::WorkerOfModel } else { Origin::Worker };
            return ScheduledRun { origin, overlaps_before, ..open.run };
        }
        let (phase, pass) = (self.phase_id(model.unwrap_or(""), phase), self.latest_pass);
        ScheduledRun { number: 0, phase, pass, treatment: Treatment::Measure, origin: Origin::NoRun, overlaps_before }
    }

    fn begin_recording(&mut self) -> Option<u64> {
        self.recording_threads += 1;
        if self.recording_threads > 1 {
            self.overlaps += 1;
            return None;
        }
        Some(self.overlaps)
    }

    /// Ends a run, or a call outside one, on its thread. Returns whether another thread was recording meanwhile.
    pub fn end_recording(&mut self, run: &ScheduledRun) -> bool {
        self.recording_threads -= 1;
        run.overlaps_before != Some(self.overlaps)
    }

    /// Puts every phase in doubt that a worker's finished call may really have belonged to.
    ///
    /// A run waits for its workers, so the true one is still open. It began before the call did, and the call
    /// joined the latest that had.
    pub fn doubt_rivals_of(&mut self, worker: &ScheduledRun) {
        for open in self.open_runs.iter().filter(|open| open.run.number < worker.number) {
            let is_same_model = self.phases[open.run.phase.0].model == self.phases[worker.phase.0].model;
            if is_same_model || worker.origin == Origin::Worker {
                self.phases[open.run.phase.0].doubts.insert(Note::WorkerCallsAmbiguous);
                self.phases[worker.phase.0].doubts.insert(Note::WorkerCallsAmbiguous);
            }
        }
    }

    /// Hands a worker's finished calls to the run that they joined.
    pub fn hand_over(&mut self, worker: &ScheduledRun, mut calls: WorkerCalls) -> Handover {
        let Some(open) = self.open_runs.iter_mut().find(|open| open.run.number == worker.number) else {
            return Handover::RunHasEnded(calls);
        };
        match &mut open.worker_calls {
            Some(earlier) => {
                earlier.stats.stage_from(&calls.stats);
                earlier.kept.append(&mut calls.kept);
            }
            None => open.worker_calls = Some(calls),
        }
        Handover::InItsRun
    }

    /// Lets no more workers join a run, and gives the calls of those that did.
    pub fn close_to_workers(&mut self, run: &ScheduledRun) -> Option<WorkerCalls> {
        let place = self.open_runs.iter().position(|open| open.run.number == run.number)?;
        self.open_runs.remove(place).worker_calls
    }

    /// Accounts for a run that has ended.
    pub fn judge(&mut self, run: &ScheduledRun, outcome: Outcome) -> Verdict {
        self.phases[run.phase.0].rotation.end(run, outcome)
    }

    /// Whether the hooks of a pass should be calibrated now. That is done twice, since collectors settle in a first run.
    pub fn take_calibration(&mut self, pass: usize) -> bool {
        let is_due = self.calibrations[pass] < 2;
        self.calibrations[pass] += u8::from(is_due);
        is_due
    }

    /// Forgets the runs that have ended.
    pub fn reset(&mut self) {
        for phase in &mut self.phases {
            phase.rotation.reset();
            phase.doubts.clear();
        }
    }
}
