//! Where a build of ggml keeps the fields of a tensor that no function gives. They are found in tensors whose
//! contents are known, and so nothing here is that of one build.

use crate::library::{Arena, ByValue, GgmlFunctions, RawTensor, text};
use std::ffi::c_int;
use std::mem::MaybeUninit;

/// How many sources of a node are read.
pub const SOURCES: usize = 10;
/// The numbers of some types. The file format fixes them.
pub const FLOAT32: c_int = 0;
pub const FLOAT16: c_int = 1;
const INT32: c_int = 26;

const SIZES: [i64; 4] = [3, 5, 7, 11];
const ARENA_BYTES: usize = 1 << 20;

/// Offsets in a `ggml_tensor`, in bytes.
pub struct Layout {
    pub element_type: usize,
    pub sizes: usize,
    pub sources: usize,
    /// `None` in a build that computes every node of a graph.
    pub is_computed: Option<Flag>,
}

/// Some bits of one byte.
#[derive(Clone, Copy)]
pub struct Flag {
    pub offset: usize,
    pub bits: u8,
}

/// Memory for tensors and graphs of opmeter's own.
pub struct Scratch<'a> {
    pub arena: Arena,
    functions: &'a GgmlFunctions,
}

impl<'a> Scratch<'a> {
    /// Its memory is zeroed, and is the caller's to keep for as long as the arena.
    pub fn new(functions: &'a GgmlFunctions, memory: &'a mut Vec<u128>) -> Option<Self> {
        memory.resize(ARENA_BYTES / size_of::<u128>(), 0);
        let mut parameters = ByValue([MaybeUninit::new(0); _]);
        parameters.0[..2]
            .copy_from_slice(&[ARENA_BYTES, memory.as_mut_ptr().expose_provenance()].map(MaybeUninit::new));
        // SAFETY: the parameters begin with a size and a buffer, which outlives the arena.
        let arena = unsafe { (functions.init)(parameters) };
        (!arena.0.is_null()).then(|| Self { arena, functions })
    }

    pub fn tensor(&self, element_type: c_int, [a, b, c, d]: [i64; 4]) -> RawTensor {
        // SAFETY: the arena has room for the few small tensors that are made in it.
        unsafe { (self.functions.new_tensor_4d)(self.arena, element_type, a, b, c, d) }
    }

    /// A tensor's record, and a little of what follows it in the arena.
    fn bytes_of(&self, tensor: RawTensor) -> Vec<u8> {
        // SAFETY: the tensor is in this arena, which is far from full.
        unsafe { std::slice::from_raw_parts(tensor.0.cast::<u8>(), (self.functions.tensor_overhead)()) }.into()
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing uses the arena after this.
        unsafe { (self.functions.free)(self.arena) };
    }
}

/// The one offset that is a multiple of `step`, and at which each record has its pattern.
fn only_offset(patterns: &[(&[u8], &[u8])], step: usize, what: &str) -> Result<usize, String> {
    let fits = |&offset: &usize| patterns.iter().all(|(record, pattern)| record[offset..].starts_with(pattern));
    match Vec::from_iter((0..patterns[0].0.len()).step_by(step).filter(fits))[..] {
        [offset] => Ok(offset),
        _ => Err(format!("it keeps a tensor's {what} in an unknown way")),
    }
}

impl Layout {
    pub fn find(functions: &GgmlFunctions) -> Result<Self, String> {
        for (number, name) in [(FLOAT32, "f32"), (FLOAT16, "f16"), (INT32, "i32")] {
            // SAFETY: every build has more types than this, and their names are constants.
            if unsafe { text((functions.type_name)(number)) } != name {
                return Err("it numbers its types in an unknown way".into());
            }
        }
        let mut memory = Vec::new();
        let scratch = Scratch::new(functions, &mut memory).ok_or("it gave no memory for a trial")?;
        let [float, other, half, int] = [FLOAT32, FLOAT32, FLOAT16, INT32].map(|it| scratch.tensor(it, SIZES));
        let [of_float, of_half, of_int] = [float, half, int].map(|tensor| scratch.bytes_of(tensor));
        let [is_float, is_half, is_int] = [FLOAT32, FLOAT16, INT32].map(c_int::to_ne_bytes);
        let types: [(&[u8], &[u8]); 3] = [(&of_float, &is_float), (&of_half, &is_half), (&of_int, &is_int)];
        let element_type = only_offset(&types, 4, "type")?;
        let sizes = only_offset(&[(&of_float, SIZES.map(i64::to_ne_bytes).as_flattened())], 8, "sizes")?;

        // SAFETY: the tensors are in the arena, and have one shape.
        let sum = unsafe { (functions.add)(scratch.arena, float, other) };
        let (of_sum, mut addresses) = (scratch.bytes_of(sum), [0; SOURCES]);
        addresses[..2].copy_from_slice(&[float.0.addr(), other.0.addr()]);
        let sources = only_offset(&[(&of_sum, addresses.map(usize::to_ne_bytes).as_flattened())], 8, "sources")?;

        // SAFETY: the arena has room for a graph of the default size.
        unsafe { (functions.build_forward_expand)((functions.new_graph)(scratch.arena), sum) };
        Ok(Self {
            element_type,
            sizes,
            sources,
            is_computed: flag_set_between(&of_sum[..sources], &scratch.bytes_of(sum))?,
        })
    }
}

/// Newer builds keep branches in a graph that they do not compute, and mark the other nodes as they are added.
fn flag_set_between(before: &[u8], after: &[u8]) -> Result<Option<Flag>, String> {
    match Vec::from_iter((0..before.len()).filter(|&offset| before[offset] != after[offset]))[..] {
        [] => Ok(None),
        [offset] if before[offset] & !after[offset] == 0 => {
            Ok(Some(Flag { offset, bits: after[offset] & !before[offset] }))
        }
        _ => Err("it marks the nodes of a graph in an unknown way".into()),
    }
}
