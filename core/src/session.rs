//! What a profiler's threads share. No hook of a call inside a run touches a lock here.

use crate::config::Settings;
use crate::plan::{Column, Plan};
use crate::schedule::Schedule;
use crate::sites::{SiteData, Sites};
use crate::stats::Stats;
use indexmap::{IndexMap, IndexSet};
use opmeter_sdk::host::Gap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Locks, also after another thread panicked with the lock: what is guarded here stays usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The calibrated cost of one call's hooks, in one metric.
#[derive(Clone, Copy, Default)]
pub struct Overhead {
    /// Inside the call's own window.
    pub inside: f64,
    /// Outside it, and so in its parent's self value.
    pub outside: f64,
}

pub struct Session {
    /// Never zero, and never used twice.
    pub id: u64,
    pub settings: Settings,
    pub plan: Plan,
    pub schedule: Mutex<Schedule>,
    pub sites: Mutex<Sites>,
    /// The first holds the threads that have exited; each other is a live thread's.
    pub stats: Mutex<Vec<Arc<Mutex<Stats>>>>,
    /// For each column.
    pub overhead: Mutex<Vec<Option<Overhead>>>,
    /// For each metric by name: the cost with the executor's own part, where that was calibrated.
    pub executor_overhead: Mutex<IndexMap<String, Overhead>>,
    pub configuration: Mutex<IndexMap<String, serde_json::Value>>,
    pub notes: Mutex<IndexSet<String>>,
    /// Notes about the runs so far, which a reset clears.
    pub run_notes: Mutex<IndexSet<String>>,
    pub keeps_calls: bool,
    pub room_for_calls: AtomicUsize,
    pub is_dropped: AtomicBool,
    forks: u64,
}

impl Session {
    pub fn new(settings: Settings) -> crate::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let plan = Plan::new(&settings)?;
        let room = settings.keep_calls.unwrap_or(0);
        Ok(Self {
            id,
            schedule: Mutex::new(Schedule::new(plan.passes.len(), settings.warmup.unwrap_or(0))),
            sites: Mutex::new(Sites::new(id)),
            stats: Mutex::new(vec![Arc::new(Mutex::new(Stats::new(plan.columns.len())))]),
            overhead: Mutex::new(vec![None; plan.columns.len()]),
            executor_overhead: Mutex::default(),
            configuration: Mutex::default(),
            notes: Mutex::default(),
            run_notes: Mutex::default(),
            keeps_calls: room > 0,
            room_for_calls: AtomicUsize::new(room),
            is_dropped: AtomicBool::new(false),
            forks: crate::threads::forks(),
            settings,
            plan,
        })
    }

    /// In a forked child, any lock may be held by a thread that is gone, so the session does nothing.
    pub fn is_forked(&self) -> bool {
        self.forks != crate::threads::forks()
    }

    pub fn intern(&self, key: [&str; 4]) -> Arc<SiteData> {
        Arc::clone(lock(&self.sites).intern(key))
    }

    pub fn take_room_for_a_call(&self) -> bool {
        self.room_for_calls.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_ok()
    }

    #[cold]
    pub fn note_run(&self, text: String) {
        lock(&self.run_notes).insert(text);
    }

    pub fn note_gap(&self, column: &Column, gap: Gap) {
        let cause = match gap {
            Gap::Unwritten => return,
            Gap::Pending => "its collector deferred readings and did not resolve them; in Rust, set `Reader::DEFERS`",
            Gap::Backwards => "its counter went backwards",
            Gap::NotRunning => "its counter was not scheduled; another program may be using the counters",
            Gap::OutOfRange => "its collector gave a value that is out of range",
        };
        self.note_run(format!("`{}` is missing for some calls: {cause}", self.plan.metrics[column.metric].name));
    }

    #[cold]
    pub fn retire(&self, member: usize, why: &str) {
        let member = &self.plan.members[member];
        if !member.is_retired.swap(true, Relaxed) {
            lock(&self.notes)
                .insert(format!("collector `{}` failed and was retired: {why}", member.instance.plugin.name));
        }
    }
}
