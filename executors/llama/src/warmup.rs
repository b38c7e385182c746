//! Telling the runs with which a program warms itself up from its real ones.

use crate::batches::Batch;
use crate::library::{LlamaFunctions, Model};
use std::sync::LazyLock;

/// The id of a special token that a vocabulary lacks.
const NO_TOKEN: i32 = -1;

/// Whether this process is the program of llama.cpp with this name. Newer builds also have it as `llama NAME`.
fn is_called(name: &str) -> bool {
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = Vec::from_iter(line.split(|&byte| byte == 0).take(2).map(String::from_utf8_lossy));
    let file = words[0].rsplit('/').next().unwrap_or_default();
    file.contains(&format!("llama-{name}")) || file == "llama" && words.get(1).is_some_and(|word| word == name)
}

/// People compare builds with copies of `llama-bench` under other names, so it is also known by what its file holds.
static IS_BENCH: LazyLock<bool> = LazyLock::new(|| {
    let program = std::fs::read("/proc/self/exe").unwrap_or_default();
    let has = |text: &str| memchr::memmem::find(&program, text.as_bytes()).is_some();
    is_called("bench") || has("llama-bench: benchmark") || has("libllama-bench-impl") && !has("libllama-server-impl")
});
static IS_BATCHED_BENCH: LazyLock<bool> = LazyLock::new(|| is_called("batched-bench"));

/// How far one context has got.
#[derive(Default)]
pub struct WarmUp {
    /// Whether the program has called `llama_set_warmup` with true.
    pub is_declared: bool,
    /// `llama-bench` warms up between attaching its threads and clearing the cache for its first repetition.
    is_before_repetitions: bool,
    has_had_a_run: bool,
    has_had_a_real_run: bool,
    /// The decoder's trial follows that of an encoder.
    has_tried_encoder: bool,
}

impl WarmUp {
    pub fn on_attaching_threads(&mut self) {
        self.is_before_repetitions = *IS_BENCH;
    }

    pub fn on_clearing_a_cache(&mut self) {
        self.is_before_repetitions = false;
        self.has_tried_encoder = false;
    }

    /// Takes note of a batch that is about to be run, and returns whether it is warm-up.
    ///
    /// # Safety
    /// The model is alive, and is of this copy of llama.cpp.
    pub unsafe fn takes(&mut self, llama: &LlamaFunctions, model: Model, batch: &Batch, is_encoding: bool) -> bool {
        // SAFETY: the caller's promise.
        let is_trial = !self.has_had_a_real_run && (self.has_tried_encoder || unsafe { is_trial(llama, model, batch) });
        let is_first_of_bench = !self.has_had_a_run && *IS_BATCHED_BENCH;
        let is_warmup = self.is_declared || self.is_before_repetitions || is_first_of_bench || is_trial;
        self.has_tried_encoder = is_trial && is_encoding;
        self.has_had_a_run = true;
        self.has_had_a_real_run |= !is_warmup;
        is_warmup
    }
}

/// llama.cpp's programs warm a context up with the tokens BOS and EOS alone, and try its cache with two tokens of id 0.
///
/// # Safety
/// As for `WarmUp::takes`.
unsafe fn is_trial(llama: &LlamaFunctions, model: Model, batch: &Batch) -> bool {
    // SAFETY: the caller's promise.
    let mut empty_text = unsafe {
        let vocabulary = (llama.model_get_vocab)(model);
        vec![(llama.vocab_bos)(vocabulary), (llama.vocab_eos)(vocabulary)]
    };
    empty_text.retain(|&id| id != NO_TOKEN);
    if empty_text.is_empty() {
        empty_text.push(0);
    }
    let is_just = |ids: &[i32]| batch.tokens == ids.len() as u64 && batch.first_ids[..] == *ids;
    is_just(&empty_text) || is_just(&[0, 0])
}
