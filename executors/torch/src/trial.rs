//! Finding the layout of this PyTorch, by watching operators whose arguments are known.
//!
//! The Python package runs them between `begin` and `end`. Until an offset has proved right, memory is read through the
//! kernel, which gives an error for a bad address and no crash.

use crate::layout::{
    CONTENTS, ELEMENT_COUNT, Layout, MOST_INLINE_RANK, NodeId, STORAGE_BYTES, STORAGE_DATA, TENSOR_TAG, WORD,
};
use crate::library::{Callback, Handle, Record, Scope, Shown, Torch};
use opmeter_core::{Result, fail};
use opmeter_sdk::host::catch_panic;
use serde::Deserialize;
use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::io::Read;
use std::os::fd::AsRawFd;

/// How far into a record the search goes. Every version so far has its outputs in the first 40 words.
const SEARCHED_WORDS: usize = 64;

/// A tensor as Python describes it.
#[derive(Clone, Deserialize)]
pub struct KnownTensor {
    address: usize,
    /// As a row shows it.
    dtype: String,
    device: String,
    shape: Vec<i64>,
    strides: Vec<i64>,
    /// Zero for a tensor that is not on the host.
    storage_data: usize,
    storage_bytes: usize,
    /// Its elements in row-major order, if it is on the host.
    contents: Option<Vec<u8>>,
}

/// What the Python package is about to run.
#[derive(Clone, Deserialize)]
pub struct Known {
    /// The first is of the plain class, and has a rank from 3 to 5.
    tensors: Vec<KnownTensor>,
    /// The addresses of `a`, `b` and `c`, for `mul(a, b, out=c)` and then `cat([a, b])`.
    operands: [usize; 3],
    /// That of a `MulBackward0`, which is called next.
    node_number: u64,
    /// That of a range, which comes last.
    range_name: String,
}

/// What has been seen so far.
struct Trial {
    torch: &'static Torch,
    known: Known,
    handles: Vec<Handle>,
    /// Those in which the expected name came.
    scopes: Vec<Scope>,
    inputs: Option<usize>,
    outputs: Option<usize>,
    list_tag: Option<u32>,
    /// The first words of the node's record.
    node_words: Vec<usize>,
}

thread_local!(static TRIAL: RefCell<Option<Trial>> = const { RefCell::new(None) });

/// `None` if the memory cannot be read.
fn words_at(address: usize, count: usize) -> Option<Vec<usize>> {
    let (mut reader, writer) = std::io::pipe().ok()?;
    let mut bytes = vec![0; count * WORD];
    // SAFETY: the kernel checks the address, and the pipe has room for far more.
    let written = unsafe { libc::write(writer.as_raw_fd(), std::ptr::with_exposed_provenance(address), bytes.len()) };
    if written != bytes.len() as isize {
        return None;
    }
    reader.read_exact(&mut bytes).ok()?;
    Some(bytes.as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word)).collect())
}

/// Whether the values at an address start with these tensors.
fn holds_tensors(address: usize, tensors: &[usize]) -> bool {
    let Some(words) = words_at(address, 2 * tensors.len()) else { return false };
    words.chunks(2).zip(tensors).all(|(value, &tensor)| value[0] == tensor && value[1] as u32 == TENSOR_TAG)
}

/// Whether two words are the start and the end of a vector of just these tensors.
fn is_vector_of(words: &[usize], tensors: &[usize]) -> bool {
    words[1].wrapping_sub(words[0]) == 2 * WORD * tensors.len() && holds_tensors(words[0], tensors)
}

/// The offset of the first pair of words in a record that passes a test.
fn offset_of(record: Record, passes: impl Fn(&[usize]) -> bool) -> Option<usize> {
    Some(words_at(record.address(), SEARCHED_WORDS)?.windows(2).position(passes)? * WORD)
}

impl Trial {
    fn saw_start(&mut self, scope: Scope, name: &[u8], record: Record) {
        let [a, b, c] = self.known.operands;
        match (scope, name) {
            (Scope::Operator, b"aten::mul") if self.inputs.is_none() => {
                self.inputs = offset_of(record, |pair| pair[1] == 3 && holds_tensors(pair[0], &[a, b, c]));
            }
            (Scope::Operator, b"aten::cat") => self.list_tag = self.tag_of_list(record),
            (Scope::Node, b"MulBackward0") => {
                self.node_words = words_at(record.address(), SEARCHED_WORDS).unwrap_or_default()
            }
            (Scope::Range, _) if name == self.known.range_name.as_bytes() => (),
            _ => return,
        }
        self.scopes.push(scope);
    }

    fn saw_end(&mut self, name: &[u8], record: Record) {
        if name == b"aten::mul" && self.outputs.is_none() {
            self.outputs = offset_of(record, |pair| is_vector_of(pair, &self.known.operands[2..]));
        }
    }

    /// For `cat`, whose first argument is a list.
    fn tag_of_list(&self, record: Record) -> Option<u32> {
        let inputs = words_at(record.address() + self.inputs?, 1)?;
        let list = words_at(inputs[0], 2)?;
        is_vector_of(&words_at(list[0].checked_add(CONTENTS)?, 2)?, &self.known.operands[..2]).then_some(list[1] as u32)
    }

    fn layout(&self) -> Result<Layout, &'static str> {
        let first = self.known.tensors.first().ok_or("tensors")?;
        let words = words_at(first.address, SEARCHED_WORDS / 2).ok_or("tensors")?;
        let sizes =
            Vec::from_iter([first.shape.len()].into_iter().chain(first.shape.iter().map(|&size| size as usize)));
        let layout = Layout {
            inputs: self.inputs.filter(|&offset| offset >= WORD).ok_or("an operator's inputs")?,
            outputs: self.outputs.ok_or("an operator's outputs")?,
            list_tag: self.list_tag.ok_or("lists")?,
            rank: words.windows(sizes.len()).position(|window| window == sizes).ok_or("shapes")? * WORD,
            plain_class: words[0],
        };
        if !self.known.tensors.iter().all(|known| reads_rightly(&layout, known) == Some(true)) {
            return Err("tensors");
        }
        let expected = NodeId { thread: (self.torch.thread_number)(), number: self.known.node_number };
        let word = |offset: usize| self.node_words.get(offset / WORD).map(|&word| word as u64);
        if word(layout.inputs - WORD) != Some(expected.number)
            || word(layout.outputs + 3 * WORD) != Some(expected.thread)
        {
            return Err("autograd's nodes");
        }
        Ok(layout)
    }
}

/// Whether the layout gives a known tensor as Python does. Each address that it would follow is checked first.
fn reads_rightly(layout: &Layout, known: &KnownTensor) -> Option<bool> {
    let fields = words_at(known.address + layout.rank, ELEMENT_COUNT / WORD + 2)?;
    let (rank, count) = (fields[0], fields[ELEMENT_COUNT / WORD]);
    if rank != known.shape.len() || count as i64 != known.shape.iter().product::<i64>() {
        return Some(false);
    }
    if rank > MOST_INLINE_RANK {
        words_at(fields[1], 2 * rank)?;
    }
    let storage = words_at(words_at(known.address + CONTENTS, 1)?[0], STORAGE_BYTES / WORD + 1)?;
    if [storage[STORAGE_DATA / WORD], storage[STORAGE_BYTES / WORD]] != [known.storage_data, known.storage_bytes] {
        return Some(false);
    }
    // SAFETY: Python holds the tensor, and all that is read through it was read above.
    let seen = unsafe { layout.tensor(known.address) }?;
    let has_its_shape = seen.shape == known.shape && seen.strides == known.strides;
    let has_its_type = seen.dtype.to_string() == known.dtype && seen.device.name() == known.device;
    Some(has_its_shape && has_its_type && seen.contents() == known.contents)
}

/// Lends the trial and the record's name. A panic leaves something unseen, which fails the trial.
///
/// # Safety
/// The record is the one that a running callback was given.
unsafe fn with_trial(record: Record, work: impl FnOnce(&mut Trial, &[u8])) {
    let _ = catch_panic(|| {
        TRIAL.with_borrow_mut(|trial| {
            if let Some(trial) = trial {
                // SAFETY: the caller's promise.
                let name = unsafe { CStr::from_ptr(trial.torch.name(record)) }.to_bytes();
                work(trial, name);
            }
        })
    });
}

unsafe extern "C" fn start<const SCOPE: usize>(context: *mut *mut c_void, record: Record) -> *mut *mut c_void {
    // SAFETY: PyTorch passes the place for a result, and a live record.
    unsafe {
        context.write(std::ptr::null_mut());
        with_trial(record, |trial, name| trial.saw_start(Scope::ALL[SCOPE], name, record));
    }
    context
}

unsafe extern "C" fn end(record: Record, _: *mut c_void) {
    // SAFETY: PyTorch passes a live record.
    unsafe { with_trial(record, |trial, name| trial.saw_end(name, record)) }
}

/// Starts watching this thread's operators.
pub fn begin(known: Known) -> Result<()> {
    let torch = Torch::get()?;
    let mut handles = Vec::new();
    for (scope, start) in Scope::ALL.into_iter().zip([start::<0>, start::<1>, start::<2>]) {
        handles.push((torch.add_thread_callback)(Callback::new(scope, start, end, Shown::InputsAndOutputs)));
    }
    let (scopes, node_words) = (Vec::new(), Vec::new());
    TRIAL.set(Some(Trial { torch, known, handles, scopes, inputs: None, outputs: None, list_tag: None, node_words }));
    Ok(())
}

/// Gives the layout, or else what was not found where it was looked for. It fails if not even names can be had.
pub fn finish() -> Result<Result<Layout, &'static str>> {
    let Some(trial) = TRIAL.take() else { fail!(Hook, "no trial of PyTorch was begun") };
    for &handle in &trial.handles {
        (trial.torch.remove_callback)(handle);
    }
    if !Scope::ALL.iter().all(|scope| trial.scopes.contains(scope)) {
        fail!(Hook, "this PyTorch cannot be profiled, because its RecordFunction did not report known operators");
    }
    Ok(trial.layout())
}
