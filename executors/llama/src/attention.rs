//! The work of flash attention, which depends on how much of the padded cache its mask lets through.

use crate::layout::FLOAT16;
use crate::library::RawTensor;
use crate::node::{Ggml, Node};
use opmeter_core::{CallDetails, TensorType};
use opmeter_work::Operands;
use opmeter_work::ggml::{Visible, attention};
use std::sync::Arc;

/// Negative infinity as a float16.
const HIDDEN: [u8; 2] = 0xfc00u16.to_ne_bytes();

/// The attention nodes of a graph that have the same mask and shapes, as those of all blocks mostly do.
pub struct Attention {
    pub mask: RawTensor,
    pub inputs: Vec<TensorType>,
    pub output: TensorType,
    /// With the work of a mask that hides nothing.
    pub by_shapes: Arc<CallDetails>,
    /// For the mask as it is in the graph that is being computed, once that has been read.
    pub current: Option<Arc<CallDetails>>,
}

impl Attention {
    /// The first call reads the mask.
    ///
    /// # Safety
    /// ggml is about to compute one of these nodes on the host.
    pub unsafe fn details(&mut self, ggml: &Ggml) -> Arc<CallDetails> {
        if self.current.is_none() {
            let outputs = std::slice::from_ref(&self.output);
            let operands = Operands { inputs: &self.inputs, outputs, weight_bytes: 0, packed_bytes: Some(0) };
            // SAFETY: the caller's promise: the mask is a source of that node, and so has been filled in.
            let work = attention(&operands, unsafe { visible_in(ggml.node(self.mask)) }).unwrap_or(self.by_shapes.work);
            self.current = Some(Arc::new(CallDetails { work, ..CallDetails::clone(&self.by_shapes) }));
        }
        Arc::clone(self.current.as_ref().unwrap_or(&self.by_shapes))
    }
}

/// A mask has a row of cells for each token, and a block of rows for each sequence that has a cache of its own.
///
/// # Safety
/// As for `Node::contents`.
unsafe fn visible_in(mask: Node<'_>) -> Option<Visible> {
    let [cells, tokens, heads, _] = mask.sizes().map(|size| size as usize);
    if mask.type_number() != FLOAT16 || heads != 1 || cells * tokens == 0 {
        return None;
    }
    // SAFETY: the caller's promise.
    let (entries, _) = unsafe { mask.contents() }?.as_chunks::<2>();
    let mut visible = Visible::default();
    for block in entries.chunks_exact(cells * tokens) {
        let mut is_used = vec![false; cells];
        for row in block.chunks_exact(cells) {
            for (entry, is_used) in row.iter().zip(&mut is_used) {
                visible.pairs += u64::from(*entry != HIDDEN);
                *is_used |= *entry != HIDDEN;
            }
        }
        visible.cells += is_used.iter().filter(|&&is_used| is_used).count() as u64;
    }
    Some(visible)
}
