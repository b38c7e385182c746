//! What the preloaded library (`cli/preload/preload.c`) calls in place of each function of ggml and llama.cpp.
//!
//! Each hook is given the real function, and then the program's arguments, which it passes on unchanged. The real
//! function may throw, so it is never called inside `guarded`.

use crate::batches::{self, Batch};
use crate::contexts;
use crate::library::{
    Context, EvalCallback, Graph, Model, OpaqueBatch, RawBatch, RawEmbedding, Roomy, Scheduler, ThreadPool,
};
use crate::models;
use crate::runs::{CURRENT, Run, guarded};
use crate::schedulers::{self, Compute};
use opmeter_core::Error;
use opmeter_recording::{add_problem, instructions};
use std::ffi::{CStr, c_char, c_int, c_void};

/// The kind of `llama_process` that runs an encoder.
const ENCODE: c_int = 0;

/// Null for a function that has no hook, and in a process that is not to be profiled.
pub fn hook_for(name: &[u8]) -> *const c_void {
    let tell = |why: &Error| add_problem(&format!("llama.cpp was not profiled: {why}"));
    if guarded(|| instructions().inspect_err(tell).is_ok()) != Some(true) {
        return std::ptr::null();
    }
    match name {
        b"ggml_backend_sched_graph_compute_async" => compute as _,
        b"ggml_backend_sched_alloc_graph" => allocate_graph as _,
        b"ggml_backend_sched_reset" => reset_scheduler as _,
        b"ggml_backend_sched_free" => free_scheduler as _,
        b"ggml_backend_sched_set_eval_callback" => set_eval_callback as _,
        b"llama_model_load_from_file" => load_model as _,
        b"llama_model_free" => free_model as _,
        b"llama_decode" => decode as _,
        b"llama_encode" => encode as _,
        b"llama_process" => process as _,
        b"llama_batch_ext_add" => add_entry as _,
        b"llama_batch_ext_add_token" => add_token as _,
        b"llama_batch_ext_add_embd_row" => add_row as _,
        b"llama_batch_ext_add_embd" => add_embedding as _,
        b"llama_batch_ext_clear" | b"llama_batch_ext_free" => empty_batch as _,
        b"llama_set_warmup" => set_warmup as _,
        b"llama_attach_threadpool" => attach_threads as _,
        b"llama_detach_threadpool" => detach_threads as _,
        b"llama_memory_clear" => clear_cache as _,
        b"llama_free" => free_context as _,
        _ => std::ptr::null(),
    }
}

unsafe extern "C-unwind" fn compute(real: Compute, scheduler: Scheduler, graph: Graph) -> c_int {
    // SAFETY: this is the program's own call.
    unsafe { schedulers::compute(real, scheduler, graph) }
}

type LoadModel = unsafe extern "C-unwind" fn(*const c_char, Roomy) -> Model;

unsafe extern "C-unwind" fn load_model(real: LoadModel, path: *const c_char, options: Roomy) -> Model {
    // SAFETY: this is the program's own call. It gives a model only for a path that is a C string.
    unsafe {
        let model = real(path, options);
        if !model.0.is_null() {
            guarded(|| models::set_file(model, CStr::from_ptr(path)));
        }
        model
    }
}

/// Begins a run for a batch, unless the thread is in one already, as when a callback uses another model.
///
/// # Safety
/// The program has called `real` with this context, and with the batch that `batch` reads.
unsafe fn begin_run(
    real: *const c_void,
    context: Context,
    is_encoding: bool,
    batch: impl FnOnce() -> Batch,
) -> Option<Run> {
    if CURRENT.get().is_some() || context.0.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    let request = || unsafe { contexts::request(contexts::llama_with(real)?, context, &batch(), is_encoding) };
    guarded(|| request().map(Run::begin)).flatten()
}

/// A status other than zero says that the batch was refused, had no room in the cache, or was aborted.
fn end_run(run: Option<Run>, status: i32) -> i32 {
    if let Some(run) = run.filter(|_| status == 0) {
        run.succeed();
    }
    status
}

type RunBatch = unsafe extern "C-unwind" fn(Context, RawBatch) -> i32;

unsafe extern "C-unwind" fn decode(real: RunBatch, context: Context, batch: RawBatch) -> i32 {
    // SAFETY: this is the program's own call.
    unsafe {
        let run = begin_run(real as _, context, false, || Batch::read(&batch));
        end_run(run, real(context, batch))
    }
}

unsafe extern "C-unwind" fn encode(real: RunBatch, context: Context, batch: RawBatch) -> i32 {
    // SAFETY: this is the program's own call.
    unsafe {
        let run = begin_run(real as _, context, true, || Batch::read(&batch));
        end_run(run, real(context, batch))
    }
}

type Process = unsafe extern "C-unwind" fn(Context, c_int, OpaqueBatch) -> i32;

unsafe extern "C-unwind" fn process(real: Process, context: Context, kind: c_int, batch: OpaqueBatch) -> i32 {
    // SAFETY: this is the program's own call.
    unsafe {
        let run = begin_run(real as _, context, kind == ENCODE, || Batch::of_opaque(batch));
        end_run(run, real(context, kind, batch))
    }
}

/// Defines hooks that take note of a call, and then make it.
macro_rules! noting {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? => $note:expr;)*) => {$(
        unsafe extern "C-unwind" fn $name(
            real: unsafe extern "C-unwind" fn($($type),*) $(-> $result)?,
            $($argument: $type),*
        ) $(-> $result)? {
            guarded(|| $note);
            // SAFETY: this is the program's own call.
            unsafe { real($($argument),*) }
        }
    )*};
}

noting! {
    allocate_graph(scheduler: Scheduler, graph: Graph) -> bool => schedulers::forget_graph(scheduler);
    reset_scheduler(scheduler: Scheduler) => schedulers::forget_graph(scheduler);
    free_scheduler(scheduler: Scheduler) => schedulers::forget(scheduler);
    set_eval_callback(scheduler: Scheduler, function: Option<EvalCallback>, data: *mut c_void) =>
        schedulers::set_program_callback(scheduler, function, data);
    empty_batch(batch: OpaqueBatch) => batches::empty_opaque(batch);
    set_warmup(context: Context, is_warmup: bool) => contexts::declare_warmup(context, is_warmup);
    attach_threads(context: Context, pool: ThreadPool, batch_pool: ThreadPool) =>
        contexts::attach_threads(context, pool, batch_pool);
    detach_threads(context: Context) => contexts::detach_threads(context);
    clear_cache(memory: *mut c_void, with_data: bool) => contexts::on_clearing_a_cache();
    free_model(model: Model) => models::forget(model);
    free_context(context: Context) => contexts::forget(context);
}

/// Defines hooks for the functions that add an entry to a batch. Those return its place, or a negative number.
macro_rules! adding {
    ($($name:ident($($argument:ident: $type:ty)?) => $id:expr;)*) => {$(
        unsafe extern "C-unwind" fn $name(
            real: unsafe extern "C-unwind" fn(OpaqueBatch, i32 $(, $type)?) -> i32,
            batch: OpaqueBatch,
            sequence: i32,
            $($argument: $type)?
        ) -> i32 {
            // SAFETY: this is the program's own call.
            let place = unsafe { real(batch, sequence $(, $argument)?) };
            guarded(|| batches::add_to_opaque(batch, place, sequence, $id));
            place
        }
    )*};
}

adding! {
    add_entry() => None;
    add_token(id: i32) => Some(id);
    add_row(row: i32) => None;
    add_embedding(rows: RawEmbedding) => None;
}
