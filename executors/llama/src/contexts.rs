//! The run that a context of llama.cpp is about to make.

use crate::batches::{self, Batch};
use crate::library::{Context, Copies, Library, LlamaFunctions, ThreadPool};
use crate::models::{self, Threads};
use crate::runs::{Pool, Request};
use crate::warmup::WarmUp;
use opmeter_core::lock;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

const WITHOUT_AVX2: &str = "this llama.cpp was built without AVX2, which this CPU has, so its kernels are several times \
    slower than they could be: build it with -DGGML_NATIVE=ON";

#[derive(Default)]
struct State {
    warmup: WarmUp,
    /// Those that the program has attached: for one token, and for more.
    thread_pools: [Option<ThreadPool>; 2],
    has_had_a_run: bool,
}

static STATES: Mutex<BTreeMap<Context, State>> = Mutex::new(BTreeMap::new());

pub fn declare_warmup(context: Context, is_warmup: bool) {
    lock(&STATES).entry(context).or_default().warmup.is_declared = is_warmup;
}

pub fn attach_threads(context: Context, for_a_token: ThreadPool, for_a_batch: ThreadPool) {
    let [for_a_token, for_a_batch] = [for_a_token, for_a_batch].map(|pool| (!pool.0.is_null()).then_some(pool));
    let mut states = lock(&STATES);
    let state = states.entry(context).or_default();
    state.thread_pools = [for_a_token, for_a_batch.or(for_a_token)];
    state.warmup.on_attaching_threads();
}

pub fn detach_threads(context: Context) {
    lock(&STATES).entry(context).or_default().thread_pools = [None; 2];
}

/// The call does not say whose cache it is.
pub fn on_clearing_a_cache() {
    for state in lock(&STATES).values_mut() {
        state.warmup.on_clearing_a_cache();
    }
}

pub fn forget(context: Context) {
    lock(&STATES).remove(&context);
}

/// A copy of llama.cpp that has passed the start-up check.
pub struct Llama {
    functions: LlamaFunctions,
    leaves_avx2_unused: bool,
}

/// The copy of llama.cpp that has this function, if it passes the start-up check.
pub fn llama_with(function: *const c_void) -> Option<&'static Llama> {
    static COPIES: Copies<Llama> = Copies::new();
    COPIES.with("gave no phases or tokens", function, |library| {
        // Without it, the end of the warm-up of `llama-bench` would never be seen.
        library.find(c"llama_memory_clear")?;
        let functions = LlamaFunctions::find(library)?;
        batches::check_layout(&functions)?;
        Ok(Llama { functions, leaves_avx2_unused: leaves_avx2_unused(library) })
    })
}

/// A build that loads its kernels at run time does not have the function, and chooses the best for the CPU.
fn leaves_avx2_unused(library: &Library) -> bool {
    #[cfg(target_arch = "x86_64")]
    let cpu_has_it = std::arch::is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let cpu_has_it = false;
    // SAFETY: the public header declares the function with this signature.
    let ask = |function| unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(function) }();
    cpu_has_it && library.find(c"ggml_cpu_has_avx2").map(ask) == Ok(0)
}

/// The run that a batch is about to make. An encoder is only ever given prompts.
///
/// # Safety
/// The context is alive, and is of this copy of llama.cpp.
pub unsafe fn request(copy: &Llama, context: Context, batch: &Batch, is_encoding: bool) -> Option<Request> {
    let llama = &copy.functions;
    // SAFETY: the caller's promise.
    let (model, threads) = unsafe {
        let threads =
            Threads { for_a_token: (llama.n_threads)(context), for_a_batch: (llama.n_threads_batch)(context) };
        ((llama.get_model)(context), threads)
    };
    let in_use = if batch.tokens == 1 { threads.for_a_token } else { threads.for_a_batch };
    let pool = Pool::of(u32::try_from(in_use).ok().filter(|&threads| threads > 0))?;

    let mut states = lock(&STATES);
    let state = states.entry(context).or_default();
    // SAFETY: the model is that of a live context.
    let (is_programs_warmup, model) =
        unsafe { (state.warmup.takes(llama, model, batch, is_encoding), models::label(llama, model, threads)) };
    if copy.leaves_avx2_unused && !state.has_had_a_run {
        pool.profiler.note(WITHOUT_AVX2);
    }
    state.has_had_a_run = true;
    let phase = if is_encoding { "prefill" } else { batch.phase() };
    let thread_pool = state.thread_pools[usize::from(batch.tokens != 1)];
    Some(Request { pool, model, phase, tokens: batch.tokens, is_programs_warmup, thread_pool })
}
