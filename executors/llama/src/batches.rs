//! What a batch of tokens holds, which tells a prompt from generation.

use crate::library::{ByValue, LlamaFunctions, OpaqueBatch, RawBatch};
use opmeter_core::lock;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Mutex;

/// The places of some fields of a `llama_batch`, in words. `check_layout` tries them.
const TOKENS: usize = 1;
const EMBEDDINGS: usize = 2;
const SEQUENCE_COUNTS: usize = 4;
const SEQUENCES: usize = 5;
const WORDS: usize = 7;

/// What is needed of a batch.
#[derive(Clone, Default)]
pub struct Batch {
    pub tokens: u64,
    /// The ids of the first two. One that is given as an embedding has none.
    pub first_ids: SmallVec<[i32; 2]>,
    /// The sequences that its tokens are of. No more are added once one has come twice.
    sequences: SmallVec<[i32; 16]>,
    repeats_a_sequence: bool,
}

impl Batch {
    fn add(&mut self, sequence: i32, id: Option<i32>) {
        self.tokens += 1;
        if self.tokens <= 2 {
            self.first_ids.extend(id);
        }
        self.repeats_a_sequence = self.repeats_a_sequence || self.sequences.contains(&sequence);
        if !self.repeats_a_sequence {
            self.sequences.push(sequence);
        }
    }

    /// It is generation when no sequence has two tokens.
    pub fn phase(&self) -> &'static str {
        match self.tokens {
            0 => "",
            _ if self.repeats_a_sequence => "prefill",
            _ => "decode",
        }
    }

    /// # Safety
    /// `raw` is a batch that the program has given to a build which has passed `check_layout`.
    pub unsafe fn read(raw: &RawBatch) -> Self {
        // SAFETY: the caller's promise.
        let Fields { length, words } = unsafe { Fields::of(raw) };
        let [ids, counts] = [TOKENS, SEQUENCE_COUNTS].map(|word| std::ptr::with_exposed_provenance::<i32>(words[word]));
        let sequences = std::ptr::with_exposed_provenance::<*const i32>(words[SEQUENCES]);
        let mut batch = Self::default();
        for place in 0..length.max(0) as usize {
            // SAFETY: the caller's promise: each array is null, or has an entry for each token.
            unsafe {
                let has_sequence = !sequences.is_null() && (counts.is_null() || *counts.add(place) > 0);
                let sequence = if has_sequence { (*sequences.add(place)).as_ref().copied() } else { None };
                batch.add(sequence.unwrap_or(0), (!ids.is_null()).then(|| *ids.add(place)));
            }
        }
        batch
    }

    /// A batch of `llama_process`, as far as it was seen to be filled.
    pub fn of_opaque(batch: OpaqueBatch) -> Self {
        lock(&OPAQUE).get(&batch).cloned().unwrap_or_default()
    }
}

static OPAQUE: Mutex<BTreeMap<OpaqueBatch, Batch>> = Mutex::new(BTreeMap::new());

/// `place` is the entry's place in the batch, as llama.cpp returned it. It is negative for an entry that was refused,
/// and is known already where one function of llama.cpp has added the entry by calling another.
pub fn add_to_opaque(batch: OpaqueBatch, place: i32, sequence: i32, id: Option<i32>) {
    let mut batches = lock(&OPAQUE);
    let batch = batches.entry(batch).or_default();
    if u64::try_from(place) == Ok(batch.tokens) {
        batch.add(sequence, id);
    }
}

pub fn empty_opaque(batch: OpaqueBatch) {
    lock(&OPAQUE).remove(&batch);
}

/// A `llama_batch`.
struct Fields {
    length: i32,
    /// The first is zero, since its place is that of the length.
    words: [usize; WORDS],
}

impl Fields {
    /// # Safety
    /// The record holds a `llama_batch`.
    unsafe fn of<const ROOM: usize>(raw: &ByValue<ROOM>) -> Self {
        let mut words = [0; WORDS];
        // SAFETY: the caller's promise: it begins with a length, and pointers follow.
        unsafe {
            for (word, field) in words.iter_mut().zip(&raw.0).skip(1) {
                *word = field.assume_init();
            }
            Self { length: raw.0.as_ptr().cast::<i32>().read(), words }
        }
    }
}

/// Has llama.cpp make two batches, whose arrays must be where they are read from.
pub fn check_layout(functions: &LlamaFunctions) -> Result<(), String> {
    let ids = [7, 8, 9];
    // SAFETY: the ids outlive the first batch, and the second is freed as it was made.
    let (plain, full) = unsafe {
        let (plain, full) = ((functions.batch_get_one)(ids.as_ptr(), 3), (functions.batch_init)(3, 0, 1));
        let fields = (Fields::of(&plain), Fields::of(&full));
        (functions.batch_free)(full);
        fields
    };
    let has_only_ids = plain.words[TOKENS] == ids.as_ptr().addr() && plain.words[TOKENS + 1..] == [0; WORDS - 2];
    let lacks_only_embeddings = (TOKENS..WORDS).all(|word| (full.words[word] == 0) == (word == EMBEDDINGS));
    let is_as_known = plain.length == 3 && has_only_ids && lacks_only_embeddings;
    if is_as_known { Ok(()) } else { Err("it keeps a batch of tokens in an unknown way".into()) }
}
