//! A profiler that sessions are attached to: one that Python offers, or one that is made from the environment.

use hashbrown::HashMap;
use opmeter_core::executor::{Counting, Defaults, Devices, EmptyRun, Executor, HookCost, Naming, Tensors};
use opmeter_core::{Config, Profiler, Result, lock};
use opmeter_job::{Destinations, Job};
use opmeter_recording::{Held, Recorded};
use opmeter_report::{ReportExt, View};
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const ONNX_RUNTIME: Executor = Executor {
    defaults: Defaults::All,
    name: Some("onnxruntime"),
    naming: Naming::AtStop,
    tensors: Tensors::Hidden { why: "ONNX Runtime shows no tensors to its profiler; take it under tract or TVM" },
    devices: Devices::HostSide,
    hook_cost: HookCost::AlsoItsOwn { from: "ONNX Runtime's own profiler" },
    empty_run: EmptyRun::HookWasOff,
    counting: Counting::ByFormula,
};

/// The profilers that Python has offered and not yet withdrawn, by number.
static OFFERED: Mutex<BTreeMap<u64, Arc<Attached>>> = Mutex::new(BTreeMap::new());

/// A profiler, with what the sessions that are attached to it share.
pub struct Attached {
    /// The profiler.
    pub profiler: Held,
    pub(crate) has_events: AtomicBool,
    /// How many sessions have wanted each model name.
    sessions_by_name: Mutex<HashMap<String, u64>>,
    /// The job to deliver when its one session is released. Python delivers its own.
    own_job: Option<Job>,
}

impl Attached {
    fn new(profiler: Held, own_job: Option<Job>) -> Arc<Self> {
        Arc::new(Self { profiler, has_events: AtomicBool::new(false), sessions_by_name: Mutex::default(), own_job })
    }

    /// Makes a profiler that Python knows by the returned number.
    pub fn offer(config: Config) -> Result<u64> {
        Ok(Self::offer_held(Held::Own(Profiler::for_executor(config, ONNX_RUNTIME)?)))
    }

    /// As `offer`, for a process under `opmeter record`.
    pub fn offer_recorded() -> Result<u64> {
        Ok(Self::offer_held(Held::Recorded(Arc::new(Recorded::new(ONNX_RUNTIME, None)?))))
    }

    fn offer_held(profiler: Held) -> u64 {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        lock(&OFFERED).insert(number, Self::new(profiler, None));
        number
    }

    /// The profiler that was offered under this number, unless it has been withdrawn.
    pub fn offered(number: u64) -> Option<Arc<Self>> {
        lock(&OFFERED).get(&number).cloned()
    }

    /// Lets no further session attach. Those that have keep the profiler alive.
    pub fn withdraw(number: u64) {
        let withdrawn = lock(&OFFERED).remove(&number);
        // Outside the lock, since dropping a profiler calls its collectors.
        drop(withdrawn);
    }

    /// A profiler for a program that has only registered the library and set the environment.
    pub(crate) fn from_environment() -> Result<Arc<Self>> {
        let job = Job::resolve(Config::new(), Destinations::default())?;
        job.check_files()?;
        Ok(Self::new(Held::Own(Profiler::for_executor(job.config(), ONNX_RUNTIME)?), Some(job)))
    }

    /// A model name that no other session of this profiler has: `wanted`, or `wanted #2` and so on.
    pub(crate) fn claim_model_name(&self, wanted: &str) -> String {
        let mut sessions = lock(&self.sessions_by_name);
        let count = sessions.entry_ref(wanted).or_default();
        *count += 1;
        if *count == 1 { wanted.into() } else { format!("{wanted} #{count}") }
    }

    /// Saves the report of a profiler from the environment, or prints it when no file was named.
    pub(crate) fn deliver_own_job(&self) {
        static DELIVERED: AtomicUsize = AtomicUsize::new(0);
        let Some(job) = self.own_job.as_ref().filter(|_| !self.profiler.is_forked()) else { return };
        let report = self.profiler.report();
        let message = if !self.has_events.load(Relaxed) {
            "opmeter: nothing was measured, because ONNX Runtime's own profiling was off in every run; call RunOptionsEnableProfiling\n".into()
        } else if job.paths().is_empty() {
            report.table()
        } else {
            match job.deliver(&report, &View::new(), DELIVERED.fetch_add(1, Relaxed) + 1).into_result() {
                Ok(()) => return,
                Err(why) => format!("opmeter: {why}\n{}", report.table()),
            }
        };
        // With stderr gone there is nowhere to report that.
        let _ = std::io::stderr().write_all(message.as_bytes());
    }
}
