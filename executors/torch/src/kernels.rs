//! The work of the calls that compute or copy. It depends on their outputs, and on the calls inside them, so it is
//! known only at their end. Most calls are like an earlier one, and only have some integers compared.

use crate::layers::Weights;
use crate::layout::{Layout, Seen, Value};
use opmeter_core::work::Work;
use opmeter_core::{CallDetails, TensorList, TensorType};
use opmeter_sdk::DType;
use opmeter_work::Operands;
use opmeter_work::torch::{Formula, Handed, Options};
use std::sync::Arc;

/// How many different calls of one callee are remembered.
const MOST_REMEMBERED: usize = 8;

/// A thread's open calls whose work is counted, outermost first.
#[derive(Default)]
pub struct OpenKernels {
    calls: Vec<OpenKernel>,
    /// Their tensors. Each is a `Header`, its bytes, and then its sizes.
    words: Vec<i64>,
}

struct Header {
    dtype: DType,
    is_weight: bool,
    rank: usize,
}

impl Header {
    #[inline(always)]
    fn packed(&self) -> i64 {
        i64::from_le_bytes([self.dtype.code, self.dtype.bits, self.is_weight.into(), 0, 0, 0, 0, 0])
            | (self.rank as i64) << 32
    }

    fn unpacked(word: i64) -> Self {
        let [code, bits, is_weight, ..] = word.to_le_bytes();
        Self { dtype: DType::new(code, bits), is_weight: is_weight != 0, rank: (word >> 32) as usize }
    }
}

/// What is kept of a call from its start, since PyTorch does not show its inputs at its end.
struct OpenKernel {
    /// Where its inputs begin among the words, and where the last of them does.
    first: usize,
    last: usize,
    last_address: usize,
    options: Options,
    /// The work of the calls that have ended inside it.
    handed: Handed,
}

/// All that a call's work depends on, but for its tensors.
#[derive(Clone, Copy, PartialEq)]
struct Circumstances {
    /// How many words of its tensors are its inputs.
    input_words: usize,
    options: Options,
    handed: Handed,
}

struct Remembered {
    tensors: Vec<i64>,
    circumstances: Circumstances,
    details: Arc<CallDetails>,
}

/// One operator in one layer, with its latest different calls.
pub struct Kernel {
    /// Without one, only the size of its outputs is known.
    formula: Option<Formula>,
    layer: Vec<String>,
    remembered: Vec<Remembered>,
}

/// The arguments other than tensors that a formula needs.
///
/// # Safety
/// The values are the inputs of a record that a running callback was given.
#[inline(always)]
unsafe fn options(formula: Option<Formula>, layout: &Layout, inputs: &[Value]) -> Options {
    let flag = formula.and_then(Formula::flag).and_then(|place| inputs.get(place));
    let mut options = Options { flag: flag.is_some_and(|flag| flag.payload as u8 != 0), window: 0 };
    if let (Some(Formula::Pool { rank }), Some(&window)) = (formula, inputs.get(1)) {
        // SAFETY: the caller's promise.
        options.window = match unsafe { layout.items(window) } {
            [side] => (side.payload as u64).saturating_pow(rank as u32),
            sides => sides.iter().fold(1, |window, side| u64::saturating_mul(window, side.payload as u64)),
        };
    }
    options
}

#[inline(always)]
fn pack(words: &mut Vec<i64>, tensor: &Seen<'_>, is_weight: bool) {
    let header = Header { dtype: tensor.dtype, is_weight, rank: tensor.shape.len() };
    let bytes = tensor.distinct_bytes().filter(|_| tensor.device.is_cpu());
    words.extend([header.packed(), bytes.map_or(-1, |bytes| bytes as i64)]);
    for &size in tensor.shape {
        words.push(size);
    }
}

impl OpenKernels {
    /// # Safety
    /// The values are the inputs of a record that a running callback was given.
    #[inline(always)]
    pub unsafe fn start(&mut self, kernel: &Kernel, layout: &Layout, inputs: &[Value], weights: &Weights) {
        let first = self.words.len();
        let (mut last, mut last_address) = (first, 0);
        let add_input = |input: Seen<'_>| {
            (last, last_address) = (self.words.len(), input.address);
            pack(&mut self.words, &input, weights.contains(&input.storage()));
        };
        // SAFETY: the caller's promise.
        let options = unsafe {
            layout.for_each_tensor(inputs, add_input);
            options(kernel.formula, layout, inputs)
        };
        self.calls.push(OpenKernel { first, last, last_address, options, handed: Handed::default() });
    }

    /// Those of the innermost call.
    ///
    /// # Safety
    /// The values are the outputs of a record that a running callback was given.
    #[inline(always)]
    pub unsafe fn details(&mut self, kernel: &mut Kernel, layout: &Layout, outputs: &[Value]) -> Arc<CallDetails> {
        let OpenKernel { first, last, last_address, options, handed } = self.calls[self.calls.len() - 1];
        // An `out=` argument comes last among the inputs, but is only written.
        if last > first && outputs.iter().any(|output| output.payload == last_address) {
            self.words.truncate(last);
        }
        let circumstances = Circumstances { input_words: self.words.len() - first, options, handed };
        // SAFETY: the caller's promise.
        unsafe { layout.for_each_tensor(outputs, |output| pack(&mut self.words, &output, false)) };
        let tensors = &self.words[first..];
        let is_alike = |earlier: &Remembered| earlier.tensors == tensors && earlier.circumstances == circumstances;
        let place =
            kernel.remembered.iter().position(is_alike).unwrap_or_else(|| kernel.remember(tensors, circumstances));
        Arc::clone(&kernel.remembered[place].details)
    }

    /// Forgets the innermost call, however it has ended, and tells the one around it of its work.
    #[inline(always)]
    pub fn end(&mut self, work: &Work) {
        let Some(call) = self.calls.pop() else { return };
        self.words.truncate(call.first);
        if let Some(outer) = self.calls.last_mut() {
            outer.handed.add(work, call.handed);
        }
    }
}

/// The tensors that some words of `OpenKernels` stand for, and those of them that are weights.
fn unpack(mut words: &[i64]) -> (Vec<TensorType>, Vec<TensorType>) {
    let (mut tensors, mut weights) = (Vec::new(), Vec::new());
    while let [header, bytes, rest @ ..] = words {
        let Header { dtype, is_weight, rank } = Header::unpacked(*header);
        let tensor =
            TensorType { element: dtype.to_string(), shape: rest[..rank].into(), bytes: (*bytes).try_into().ok() };
        if is_weight {
            weights.push(tensor.clone());
        }
        tensors.push(tensor);
        words = &rest[rank..];
    }
    (tensors, weights)
}

fn bytes_of(tensors: &[TensorType]) -> Option<u64> {
    tensors.iter().map(|tensor| tensor.bytes).sum()
}

impl Kernel {
    pub fn new(formula: Option<Formula>, layer: Vec<String>) -> Self {
        Self { formula, layer, remembered: Vec::new() }
    }

    #[cold]
    fn remember(&mut self, tensors: &[i64], circumstances: Circumstances) -> usize {
        let (inputs, outputs) = tensors.split_at(circumstances.input_words);
        let ((inputs, weights), (outputs, _)) = (unpack(inputs), unpack(outputs));
        let weight_bytes = bytes_of(&weights);
        let operands = Operands {
            inputs: &inputs,
            outputs: &outputs,
            weight_bytes: weight_bytes.unwrap_or(0),
            packed_bytes: Some(0),
        };
        let work = match self.formula {
            // It threw. That may have been before its work or, as when a checkpoint stops computing again, after it.
            Some(_) if outputs.is_empty() => Work::default(),
            // The formulas do not hold for sparse or nested tensors, nor is another device's work the host's.
            Some(formula) if bytes_of(&inputs).is_some() && bytes_of(&outputs).is_some() => {
                circumstances.handed.left_of(formula.work(&operands, circumstances.options))
            }
            _ => operands.unknown(),
        };
        let details = Arc::new(CallDetails {
            inputs: None,
            outputs: (!outputs.is_empty()).then(|| TensorList::new(&outputs, bytes_of(&outputs))),
            weights: (!weights.is_empty()).then(|| TensorList::new(&weights, weight_bytes)),
            layer: self.layer.clone(),
            node: None,
            work,
        });
        if self.remembered.len() == MOST_REMEMBERED {
            self.remembered.remove(0);
        }
        self.remembered.push(Remembered { tensors: tensors.into(), circumstances, details });
        self.remembered.len() - 1
    }
}
