//! The profilers of a process, and the run that each thread is in.

use crate::calibration;
use crate::library::{Scheduler, ThreadPool};
use crate::node::Ggml;
use opmeter_core::executor::{Counting, Defaults, Devices, EmptyRun, Executor, HookCost};
use opmeter_core::{Outcome, Profiler, RunToken, current_phase, lock};
use opmeter_recording::{Held, Recorded, add_problem};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const LLAMA: Executor = Executor {
    name: Some(opmeter_work::ggml::EXECUTOR),
    devices: Devices::Fenced { with: "ggml's wait for the back end" },
    hook_cost: HookCost::AddedToOurs { from: "ggml's stopping after each node" },
    empty_run: EmptyRun::HookWasOff,
    counting: Counting::ByFormulaWithoutFlow,
    defaults: Defaults::WithoutBundledCounters,
    ..Executor::PLAIN
};

const CAUSE_OF_UNSEEN: &str = "the nodes of llama.cpp's runs could not be seen: its ggml is linked statically, has \
    failed the start-up check, or was loaded without the LD_PRELOAD that opmeter had set";

/// The profiler of the runs that have some number of threads, on which a hook's cost and the machine's peaks depend.
pub struct Pool {
    pub profiler: Held,
    /// `None` if they are not known.
    threads: Option<u32>,
    is_calibrated: AtomicBool,
}

impl Pool {
    /// `None` where no profiler can be made, which the user is told.
    pub fn of(threads: Option<u32>) -> Option<&'static Self> {
        static POOLS: Mutex<BTreeMap<Option<u32>, Option<&'static Pool>>> = Mutex::new(BTreeMap::new());
        *lock(&POOLS).entry(threads).or_insert_with(|| match Recorded::new(LLAMA, Some(CAUSE_OF_UNSEEN)) {
            Ok(recorded) => {
                let profiler = Held::Recorded(Arc::new(recorded));
                if let Some(threads) = threads {
                    profiler.describe("threads", threads);
                }
                Some(Box::leak(Box::new(Self { profiler, threads, is_calibrated: AtomicBool::new(false) })))
            }
            Err(why) => {
                add_problem(&format!("llama.cpp was not profiled: {why}"));
                None
            }
        })
    }
}

/// A run that is about to be made.
pub struct Request {
    pub pool: &'static Pool,
    pub model: Arc<str>,
    /// Empty if it is not known.
    pub phase: &'static str,
    /// Zero if they are not known.
    pub tokens: u64,
    pub is_programs_warmup: bool,
    /// The threads that the program has given ggml for it. Without them, ggml finds its own.
    pub thread_pool: Option<ThreadPool>,
}

/// What the graphs of a thread's run need to know of it, and what they have to tell it.
#[derive(Clone, Copy)]
pub struct Current {
    /// `None` in a run that is not profiled at all.
    pub profiler: Option<&'static Profiler>,
    pub watches_nodes: bool,
    pub is_of_one_token: bool,
    pub watched: Option<(&'static Ggml, Scheduler)>,
    pub has_failed: bool,
}

thread_local! {
    pub static CURRENT: Cell<Option<Current>> = const { Cell::new(None) };
}

/// A run of this thread. One that is dropped before `succeed`, as when llama.cpp throws, has failed.
pub struct Run {
    request: Request,
    token: Option<RunToken>,
    outcome: Outcome,
}

impl Run {
    pub fn begin(request: Request) -> Self {
        let profiler: &'static Profiler = &request.pool.profiler;
        let planned = if request.is_programs_warmup { None } else { profiler.plan_run(&request.model, request.phase) };
        CURRENT.set(Some(Current {
            profiler: planned.as_ref().map(|_| profiler),
            watches_nodes: planned.as_ref().is_some_and(|planned| planned.needs_hook()),
            is_of_one_token: request.tokens == 1,
            watched: None,
            has_failed: false,
        }));
        let token = planned.map(|planned| profiler.open_planned_run(planned));
        if token.is_some() {
            profiler.add_tokens(request.tokens);
        }
        Self { request, token, outcome: Outcome::Failed }
    }

    pub fn succeed(mut self) {
        self.outcome = if self.request.is_programs_warmup { Outcome::Prepared } else { Outcome::Completed };
    }

    fn end(&mut self, current: Current) {
        let Request { pool, model, phase, .. } = &self.request;
        let outcome = if current.has_failed { Outcome::Failed } else { self.outcome };
        let Some(token) = self.token.take() else {
            let own_phase = current_phase();
            let phase = if own_phase.as_str().is_empty() { phase } else { own_phase.as_str() };
            return pool.profiler.count_run_without_hook(model, phase, outcome);
        };
        pool.profiler.close_run(token, outcome);
        if let Some((ggml, scheduler)) = current.watched.filter(|_| outcome == Outcome::Completed)
            && let Some(threads) = pool.threads
            && !pool.is_calibrated.swap(true, Relaxed)
        {
            // SAFETY: the program has not yet got back from the call in which that scheduler and pool worked.
            unsafe { calibration::calibrate(ggml, scheduler, threads, self.request.thread_pool, &pool.profiler) };
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(current) = CURRENT.take() {
            guarded(|| self.end(current));
        }
    }
}

/// `None` after a panic, which the user is told of.
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    let result = opmeter_sdk::host::catch_panic(work);
    result
        .inspect_err(|why| add_problem(&format!("runs of llama.cpp may be missing: an internal check failed: {why}")))
        .ok()
}
