//! What a profiler's threads share. No hook of a call inside a run takes a lock here, once its shapes have been seen.

use crate::config::{Config, Settings};
use crate::error::Result;
use crate::executor::{Devices, Executor, HOST_DEVICE};
use crate::flow::Flow;
use crate::fork;
use crate::lock::lock;
use crate::note::Note;
use crate::plan::Plan;
use crate::schedule::{Outcome, PlannedRun, Rules, Schedule};
use crate::site::{Shapes, SiteData, SiteInfo, Sites};
use crate::stats::{KeepBudget, ThreadStats};
use crate::waiting::Waiting;
use indexmap::{IndexMap, IndexSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The cost of one call's hooks, in one metric.
#[derive(Clone, Copy, Default, serde::Deserialize)]
pub struct Overhead {
    /// Inside the call's own window.
    pub inside: f64,
    /// Outside it, and so in its parent's self value.
    pub outside: f64,
}

/// What an adapter has said about one model.
#[derive(Clone, Default)]
pub struct ModelFacts {
    pub threads: Option<u64>,
    pub flow: Option<Arc<Flow>>,
}

/// The statistics of all threads.
pub struct AllStats {
    pub of_live_threads: Vec<Arc<Mutex<ThreadStats>>>,
    pub of_exited_threads: ThreadStats,
}

/// Locks are taken in this order: `stats`, then one thread's statistics, then `schedule`, then any other.
pub struct Session {
    /// Never zero, and never used twice in a process.
    pub id: u64,
    pub settings: Settings,
    pub executor: Executor,
    pub plan: Plan,
    pub schedule: Mutex<Schedule>,
    pub sites: Mutex<Sites>,
    pub stats: Mutex<AllStats>,
    /// For each column: the cost of opmeter's own hooks.
    pub overhead: Mutex<Vec<Option<Overhead>>>,
    /// For each member of the plan whose hooks are dear: the nanoseconds that they take for one call.
    pub collector_costs: Mutex<Vec<Option<f64>>>,
    /// For each metric by name: the cost with the executor's part too, once its adapter has measured that.
    pub overhead_with_executor: Mutex<Option<IndexMap<String, Overhead>>>,
    pub configuration: Mutex<IndexMap<String, serde_json::Value>>,
    /// By name.
    pub models: Mutex<IndexMap<String, ModelFacts>>,
    pub notes: Mutex<IndexSet<Note>>,
    /// Notes about the runs so far, which a reset clears.
    pub run_notes: Mutex<IndexSet<Note>>,
    pub waiting: Waiting,
    pub keeps_calls: bool,
    pub keep_budget: KeepBudget,
    /// How often the profiler has been switched off, so that a run can tell whether that happened during it.
    pub times_switched_off: AtomicU64,
    pub is_dropped: AtomicBool,
    fork_generation: u64,
}

impl Session {
    /// `config` has been resolved.
    pub fn new(config: Config, executor: Executor) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let plan = Plan::new(&config, &executor)?;
        let settings = config.settings;
        let rules = Rules {
            passes: plan.passes.len(),
            warmup: settings.warmup.unwrap_or(0),
            sample: settings.sample.unwrap_or(1),
            most_runs: settings.most_runs.unwrap_or(u64::MAX),
        };
        let stats = AllStats { of_live_threads: Vec::new(), of_exited_threads: ThreadStats::new(plan.columns.len()) };
        let mut configuration = IndexMap::new();
        if let Some(name) = executor.name {
            configuration.insert("executor".into(), name.into());
        }
        let calls_to_keep = settings.keep_calls.unwrap_or(0);
        Ok(Self {
            id,
            schedule: Mutex::new(Schedule::new(rules, settings.sample_seed)),
            sites: Mutex::new(Sites::new(id)),
            stats: Mutex::new(stats),
            overhead: Mutex::new(vec![None; plan.columns.len()]),
            collector_costs: Mutex::new(vec![None; plan.members.len()]),
            overhead_with_executor: Mutex::default(),
            configuration: Mutex::new(configuration),
            models: Mutex::default(),
            notes: Mutex::default(),
            run_notes: Mutex::default(),
            waiting: Waiting::default(),
            keeps_calls: calls_to_keep > 0,
            keep_budget: KeepBudget::new(calls_to_keep),
            times_switched_off: AtomicU64::new(0),
            is_dropped: AtomicBool::new(false),
            fork_generation: fork::generation(),
            settings,
            executor,
            plan,
        })
    }

    /// In a forked child, any lock may be held by a thread that is gone, so the session does nothing.
    pub fn is_forked(&self) -> bool {
        self.fork_generation != fork::generation()
    }

    pub fn intern(&self, info: &SiteInfo, shapes: Shapes) -> Arc<SiteData> {
        if info.device != HOST_DEVICE {
            let device = info.device.clone();
            match self.executor.devices {
                Devices::Unknown => (),
                Devices::Fenced { with } => self.note(Note::DeviceFenced { device, with }),
                Devices::HostSide => self.note(Note::DeviceNotFenced { device }),
            }
        }
        lock(&self.sites).intern(info, shapes)
    }

    /// Accounts for a run that had its turn and never began.
    pub fn drop_planned_run(&self, planned: PlannedRun, outcome: Outcome) {
        let outcome = if matches!(outcome, Outcome::Failed | Outcome::Prepared) { outcome } else { Outcome::Unseen };
        lock(&self.schedule).phase_mut(planned.phase).rotation.end(planned.turn, outcome);
    }

    pub fn note(&self, note: Note) {
        lock(&self.notes).insert(note);
    }

    /// Adds a note that a reset takes away again.
    #[cold]
    pub fn note_about_runs(&self, note: Note) {
        lock(&self.run_notes).insert(note);
    }

    /// Stops using a collector that failed, on every thread.
    #[cold]
    pub fn retire(&self, member: usize, cause: &str) {
        let member = &self.plan.members[member];
        if !member.is_retired.swap(true, Relaxed) {
            self.note(Note::CollectorRetired { collector: member.instance.plugin.name.clone(), cause: cause.into() });
        }
    }

    /// Forgets the runs that have ended.
    pub fn reset(&self) {
        let mut all = lock(&self.stats);
        all.of_exited_threads.reset(&self.keep_budget);
        for stats in &all.of_live_threads {
            lock(stats).reset(&self.keep_budget);
        }
        lock(&self.schedule).reset();
        lock(&self.run_notes).clear();
        self.waiting.reset();
    }
}
