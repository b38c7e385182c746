//! The schedule that all threads of a profiler share: its models and phases, and the runs that are open.

use super::rotation::{Rotation, Rules};
use super::run::{Employer, Origin, Outcome, PlannedRun, RunNames, ScheduledRun, Treatment, Turn, Verdict};
use crate::limits::MAX_PHASES;
use crate::note::Note;
use crate::stats::{Kept, PhaseId, Stats};
use fastrand::Rng;
use hashbrown::HashMap;
use indexmap::IndexSet;
use opmeter_sdk::host::c_text;
use std::ffi::CString;

/// What follows this in a model's name only tells it from its namesakes, and is shown to nobody.
pub const MODEL_SUFFIX_SEPARATOR: char = '\u{1f}';
const OTHER_MODELS: &str = "(other models)";
const OTHER_PHASES: &str = "(other phases)";

/// One model in one phase.
pub struct ScheduledPhase {
    pub model: String,
    pub phase: String,
    pub rotation: Rotation,
    /// Why all its values are estimates, if they are.
    pub doubts: IndexSet<Note>,
    shown_model: CString,
    shown_phase: CString,
}

impl ScheduledPhase {
    fn names(&self) -> RunNames {
        RunNames { model: self.shown_model.as_ptr(), phase: self.shown_phase.as_ptr() }
    }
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

pub struct Schedule {
    pub rules: Rules,
    sample_random: Rng,
    /// In the order of their ids.
    phases: Vec<ScheduledPhase>,
    /// By model, and then by phase.
    ids: HashMap<String, HashMap<String, PhaseId>>,
    /// Oldest first.
    open_runs: Vec<OpenRun>,
    runs_begun: u64,
    /// The outermost calls that have ended with no run to join.
    pub calls_outside_runs: u64,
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
            calls_outside_runs: 0,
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

    /// The id of a model and phase, which are added if they are new. Past the limit, new ones share an id.
    pub fn phase_id(&mut self, model: &str, phase: &str) -> PhaseId {
        if let Some(id) = self.find_phase(model, phase) {
            return id;
        }
        if self.phases.len() < MAX_PHASES {
            return self.add_phase(model, phase);
        }
        let model = if self.ids.contains_key(model) { model } else { OTHER_MODELS };
        self.find_phase(model, OTHER_PHASES).unwrap_or_else(|| self.add_phase(model, OTHER_PHASES))
    }

    fn find_phase(&self, model: &str, phase: &str) -> Option<PhaseId> {
        self.ids.get(model)?.get(phase).copied()
    }

    fn add_phase(&mut self, model: &str, phase: &str) -> PhaseId {
        let mut rotation = Rotation::new(self.rules, self.sample_random.fork());
        if model.is_empty() {
            // A run that is marked by hand names no model, but is usually around one that is warm already.
            let others = self.phases.iter().filter(|other| other.phase == phase);
            rotation.skip_warmups(others.map(|other| other.rotation.warmups_done).max().unwrap_or(0));
        }
        let id = PhaseId(self.phases.len());
        self.phases.push(ScheduledPhase {
            model: model.into(),
            phase: phase.into(),
            rotation,
            doubts: IndexSet::new(),
            shown_model: c_text(model.split(MODEL_SUFFIX_SEPARATOR).next().unwrap_or(model)),
            shown_phase: c_text(phase),
        });
        self.ids.entry_ref(model).or_default().insert(phase.into(), id);
        id
    }

    pub fn begin_run(&mut self, PlannedRun { phase, turn: Turn { treatment, pass } }: PlannedRun) -> ScheduledRun {
        if treatment.reads_collectors() {
            self.latest_pass = pass;
        }
        self.runs_begun += 1;
        let (number, overlaps_before) = (self.runs_begun, self.begin_recording());
        let names = self.phases[phase.0].names();
        let run = ScheduledRun { number, phase, names, pass, treatment, origin: Origin::OwnRun, overlaps_before };
        self.open_runs.push(OpenRun { run, worker_calls: None });
        run
    }

    /// For a call on a thread with no open run. It joins the latest open run that can be its employer.
    /// With no such run it is measured by itself, in `phase`.
    pub fn begin_call_outside_run(&mut self, employer: Employer<'_>, phase: &str) -> ScheduledRun {
        let overlaps_before = self.begin_recording();
        let can_be_its = |open: &&OpenRun| match employer {
            Employer::Unknown => true,
            Employer::Nobody => false,
            Employer::Model(wanted) => self.model_of(&open.run).is_none_or(|own| own == wanted),
            Employer::Run(number) => open.run.number == number,
        };
        let (origin, model) = match employer {
            Employer::Unknown | Employer::Nobody => (Origin::Worker, ""),
            Employer::Model(model) => (Origin::WorkerOfModel, model),
            Employer::Run(_) => (Origin::WorkerOfRun, ""),
        };
        if let Some(open) = self.open_runs.iter().rfind(can_be_its) {
            return ScheduledRun { origin, overlaps_before, ..open.run };
        }
        let (phase, pass) = (self.phase_id(model, phase), self.latest_pass);
        let (names, treatment) = (self.phases[phase.0].names(), Treatment::Measure);
        ScheduledRun { number: 0, phase, names, pass, treatment, origin: Origin::NoRun, overlaps_before }
    }

    /// `None` for a run that may be of any model: one that was marked by hand, or one past the limit on phases.
    fn model_of(&self, run: &ScheduledRun) -> Option<&str> {
        Some(self.phases[run.phase.0].model.as_str()).filter(|&model| !model.is_empty() && model != OTHER_MODELS)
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
    /// The call joined the latest open run, but any older run that is still open may be its real owner. One that has
    /// ended cannot be, since a run waits for its workers.
    pub fn mark_ambiguous_phases(&mut self, worker: &ScheduledRun) {
        if worker.origin == Origin::WorkerOfRun {
            return;
        }
        for open in self.open_runs.iter().filter(|open| open.run.number < worker.number) {
            let models = self.model_of(&open.run).zip(self.model_of(worker));
            if worker.origin == Origin::Worker || models.is_none_or(|(rival, joined)| rival == joined) {
                self.phases[open.run.phase.0].doubts.insert(Note::WorkerCallsAmbiguous);
                self.phases[worker.phase.0].doubts.insert(Note::WorkerCallsAmbiguous);
            }
        }
    }

    /// Hands a worker's finished calls to the run that they joined, whose fate they then share.
    /// If that run has ended, they are given back.
    pub fn hand_over(&mut self, worker: &ScheduledRun, mut calls: WorkerCalls) -> Option<WorkerCalls> {
        let Some(open) = self.open_runs.iter_mut().find(|open| open.run.number == worker.number) else {
            return Some(calls);
        };
        match &mut open.worker_calls {
            Some(earlier) => {
                earlier.stats.stage_from(&calls.stats);
                earlier.kept.append(&mut calls.kept);
            }
            None => open.worker_calls = Some(calls),
        }
        None
    }

    /// Lets no more workers join a run, and gives the calls of those that did.
    pub fn close_to_workers(&mut self, run: &ScheduledRun) -> Option<WorkerCalls> {
        let place = self.open_runs.iter().position(|open| open.run.number == run.number)?;
        self.open_runs.remove(place).worker_calls
    }

    /// Accounts for a run that has ended.
    pub fn judge(&mut self, run: &ScheduledRun, outcome: Outcome) -> Verdict {
        self.phases[run.phase.0].rotation.end(Turn { treatment: run.treatment, pass: run.pass }, outcome)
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
