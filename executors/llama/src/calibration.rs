//! What it costs ggml to stop after a node: it plans the rest as a graph of its own, and gathers its threads again.

use crate::layout::{FLOAT32, Scratch};
use crate::library::{Backend, Graph, Scheduler, ThreadPool};
use crate::node::Ggml;
use indexmap::IndexMap;
use opmeter_core::report::WALL_CLOCK;
use opmeter_core::{Overhead, Profiler, median};
use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::time::{Duration, Instant};

/// The nodes of the longer of two graphs. Their difference gives the cost of a node that is not stopped after.
const MANY_NODES: u32 = 9;
const SAMPLES: std::ops::Range<usize> = 3..63;
const MOST_TIME: Duration = Duration::from_millis(5);

/// It uses a back end of its own, since the program's may have a callback that aborts graphs.
///
/// # Safety
/// The scheduler is of this copy of ggml. The pool is alive and idle.
pub unsafe fn calibrate(
    ggml: &Ggml,
    scheduler: Scheduler,
    threads: u32,
    pool: Option<ThreadPool>,
    profiler: &Profiler,
) {
    // SAFETY: the caller's promise. The back end is freed after its last use.
    let cost = unsafe {
        let Some(cpu) = new_cpu_backend(ggml, scheduler, threads, pool) else { return };
        let cost = cost_of_a_graph(ggml, cpu);
        (ggml.functions.backend_free)(cpu);
        cost
    };
    if let Some(inside) = cost {
        profiler.calibrated(IndexMap::from([(WALL_CLOCK.into(), Overhead { inside, outside: 0.0 })]));
    }
}

/// # Safety
/// As for `calibrate`.
unsafe fn new_cpu_backend(
    ggml: &Ggml,
    scheduler: Scheduler,
    threads: u32,
    pool: Option<ThreadPool>,
) -> Option<Backend> {
    type SetThreads = Option<unsafe extern "C" fn(Backend, c_int)>;
    type SetPool = Option<unsafe extern "C" fn(Backend, ThreadPool)>;
    let functions = &ggml.functions;
    // SAFETY: the caller's promise. A scheduler's last back end is always the CPU, and the public headers declare its
    // functions with these signatures.
    unsafe {
        let device = (functions.backend_get_device)(ggml.backends_of(scheduler).last()?);
        let find = |name: &CStr| {
            (functions.backend_reg_get_proc_address)((functions.backend_dev_backend_reg)(device), name.as_ptr())
        };
        let set_threads = transmute::<*const c_void, SetThreads>(find(c"ggml_backend_set_n_threads"))?;
        let set_pool = transmute::<*const c_void, SetPool>(find(c"ggml_backend_cpu_set_threadpool"))?;
        let cpu = Some((functions.backend_dev_init)(device, std::ptr::null())).filter(|cpu| !cpu.0.is_null())?;
        set_threads(cpu, threads as c_int);
        if let Some(pool) = pool {
            set_pool(cpu, pool);
        }
        Some(cpu)
    }
}

/// In nanoseconds.
///
/// # Safety
/// The back end is of this copy of ggml, works on the CPU, and is idle.
unsafe fn cost_of_a_graph(ggml: &Ggml, cpu: Backend) -> Option<f64> {
    let (functions, mut memory) = (&ggml.functions, Vec::new());
    let scratch = Scratch::new(functions, &mut memory)?;
    let graph_of = |nodes: u32| {
        let mut sum = scratch.tensor(FLOAT32, [1; 4]);
        // SAFETY: the arena has room for two graphs, and for these few tensors of one element.
        unsafe {
            for _ in 0..nodes {
                sum = (functions.add)(scratch.arena, sum, sum);
            }
            let graph = (functions.new_graph)(scratch.arena);
            (functions.build_forward_expand)(graph, sum);
            graph
        }
    };
    let time_of = |graph: Graph| {
        let began = Instant::now();
        // SAFETY: the back end is idle, and the graph's tensors are in the host's memory.
        unsafe { (functions.backend_graph_compute)(cpu, graph) };
        began.elapsed().as_nanos() as f64
    };
    let (short, long, began) = (graph_of(1), graph_of(MANY_NODES), Instant::now());
    let (mut of_short, mut of_long) = (Vec::new(), Vec::new());
    while of_short.len() < SAMPLES.start || of_short.len() < SAMPLES.end && began.elapsed() < MOST_TIME {
        of_short.push(time_of(short));
        of_long.push(time_of(long));
    }
    let (of_short, of_long) = (median(of_short)?, median(of_long)?);
    let of_a_node = (of_long - of_short).max(0.0) / f64::from(MANY_NODES - 1);
    Some((of_short - of_a_node).max(0.0))
}
