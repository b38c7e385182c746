//! Computing a graph with opmeter's callback in place of the program's, and what is kept about each scheduler for that.

use crate::kept::KeptPlans;
use crate::library::{EvalCallback, Graph, Scheduler};
use crate::node::Ggml;
use crate::plan::Scheduled;
use crate::runs::{CURRENT, Current, Pool, Request, Run, guarded};
use crate::watch::{self, ProgramCallback, Watch};
use opmeter_core::{Profiler, lock};
use opmeter_recording::claim_unit;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

pub type Compute = unsafe extern "C-unwind" fn(Scheduler, Graph) -> c_int;

const SUCCESS: c_int = 0;
const OTHER_GRAPHS: &str = "each run of the model `ggml` is a graph that was computed outside any call of llama.cpp that \
    opmeter could see: it has no phase or tokens, and is held against the peaks of all CPUs";

#[derive(Default)]
struct State {
    program: ProgramCallback,
    /// It is taken out while a graph is computed.
    kept: Option<KeptPlans>,
    /// What the latest of `kept` was made for. It is forgotten when the scheduler may get another graph.
    planned: Option<Planned>,
}

#[derive(Clone, Copy, PartialEq)]
struct Planned {
    graph: Graph,
    is_of_one_token: bool,
}

fn with_state<T>(scheduler: Scheduler, work: impl FnOnce(&mut State) -> T) -> T {
    work(lock(&STATES).entry(scheduler).or_default())
}

static STATES: Mutex<BTreeMap<Scheduler, State>> = Mutex::new(BTreeMap::new());

pub fn set_program_callback(scheduler: Scheduler, function: Option<EvalCallback>, data: *mut c_void) {
    // opmeter's own calls come here too if another preloaded library passes them on.
    if !function.is_some_and(|function| std::ptr::fn_addr_eq(function, watch::callback as EvalCallback)) {
        with_state(scheduler, |state| state.program = ProgramCallback { function, data: data.expose_provenance() });
    }
}

/// Call it whenever the scheduler may get a new graph, which is often at the address of the last.
pub fn forget_graph(scheduler: Scheduler) {
    with_state(scheduler, |state| state.planned = None);
}

pub fn forget(scheduler: Scheduler) {
    let state = lock(&STATES).remove(&scheduler);
    drop(state);
}

/// A graph that is in no run, such as one of whisper.cpp or of an image's encoder, is a run by itself.
fn begin_run_of_graph() -> Option<Run> {
    let pool = Pool::of(None)?;
    pool.profiler.note(OTHER_GRAPHS);
    let model = format!("ggml{}", claim_unit("ggml").ok()?).into();
    Some(Run::begin(Request { pool, model, phase: "", tokens: 0, is_programs_warmup: false, thread_pool: None }))
}

/// # Safety
/// These are the real function and the arguments of a call of it.
pub unsafe fn compute(real: Compute, scheduler: Scheduler, graph: Graph) -> c_int {
    let ggml = guarded(|| Ggml::with(real as *const c_void)).flatten();
    let own_run = if ggml.is_some() && CURRENT.get().is_none() { guarded(begin_run_of_graph).flatten() } else { None };
    // SAFETY: the caller's promise.
    let status = unsafe {
        match (ggml, CURRENT.get()) {
            (Some(ggml), Some(Current { profiler: Some(profiler), watches_nodes: true, is_of_one_token, .. })) => {
                compute_watched(real, Scheduled { ggml, scheduler, graph, is_of_one_token }, profiler)
            }
            (Some(ggml), Some(Current { profiler: Some(profiler), .. })) => {
                // Nothing waits for a GPU in such a run, so its time would be only that of the launches.
                if !ggml.backends_of(scheduler).all(|backend| ggml.is_on_host(backend)) {
                    profiler.hook_stayed_on();
                }
                real(scheduler, graph)
            }
            _ => real(scheduler, graph),
        }
    };
    if let Some(run) = own_run.filter(|_| status == SUCCESS) {
        run.succeed();
    }
    status
}

/// Puts the program's callback back when it is dropped, also if ggml throws.
struct Replaced {
    scheduled: Scheduled,
    program: ProgramCallback,
}

impl Drop for Replaced {
    fn drop(&mut self) {
        let Self { scheduled: Scheduled { ggml, scheduler, .. }, program } = *self;
        // SAFETY: the scheduler is alive, and this is the callback that it had.
        unsafe { (ggml.functions.backend_sched_set_eval_callback)(scheduler, program.function, program.data()) };
    }
}

/// # Safety
/// As for `compute`.
unsafe fn compute_watched(real: Compute, scheduled: Scheduled, profiler: &Profiler) -> c_int {
    let Scheduled { ggml, scheduler, graph, is_of_one_token } = scheduled;
    let (program, mut kept, planned) =
        with_state(scheduler, |state| (state.program, state.kept.take().unwrap_or_default(), state.planned.take()));
    // SAFETY: the watch is the callback's data only while `replaced` lasts, and nothing else uses it meanwhile.
    let (status, watch) = unsafe {
        let mut watch =
            Watch::new(scheduled, profiler, program, &mut kept, planned != Some(Planned { graph, is_of_one_token }));
        let replaced = Replaced { scheduled, program };
        (ggml.functions.backend_sched_set_eval_callback)(scheduler, Some(watch::callback), (&raw mut watch).cast());
        let status = real(scheduler, graph);
        drop(replaced);
        (status, watch)
    };
    let (planned, has_failed) = (watch.has_plan().then_some(Planned { graph, is_of_one_token }), watch.has_failed);
    drop(watch);
    with_state(scheduler, |state| (state.kept, state.planned) = (Some(kept), planned));
    if let Some(run) = CURRENT.get() {
        CURRENT.set(Some(Current {
            watched: Some((ggml, scheduler)),
            has_failed: run.has_failed || has_failed,
            ..run
        }));
    }
    status
}
