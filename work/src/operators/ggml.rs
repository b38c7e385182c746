//! The work of ggml's operators. Shapes are in row-major order, so ggml's first dimension is their last.

use super::operands::{Operands, elements, product_kind};
use super::rules::Rule;
use opmeter_core::TensorType;
use opmeter_core::report::WorkKind;
use opmeter_core::work::Work;

/// What a report calls the executor that has these operators.
pub const EXECUTOR: &str = "llama.cpp";
/// The operator of a row that has a normalisation and the product with its scale, which ggml computes as one.
pub const FUSED_NORM: &str = "RMS_NORM+MUL";
/// The operator whose work depends on the contents of its mask.
pub const FLASH_ATTENTION: &str = "FLASH_ATTN_EXT";

/// What an attention's mask lets through.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Visible {
    /// Pairs of a token and a cell of the cache that it attends to.
    pub pairs: u64,
    /// The cells that any token attends to.
    pub cells: u64,
}

/// `op` is as `ggml_op_desc` gives it. The destination of an operator that writes into a cache is no input, and its
/// output is only the part that is written.
pub fn work(op: &str, operands: &Operands<'_>) -> Work {
    let known = match op {
        "MUL_MAT" => product(operands),
        "MUL_MAT_ID" => product_of_experts(operands),
        FLASH_ATTENTION => attention(operands, None),
        "GET_ROWS" => taking_rows(operands),
        "SET_ROWS" => Some(operands.doing(WorkKind::Indexing, Some(0))),
        // Its source gives only the shape.
        "FILL" => Some(Operands { inputs: &[], weight_bytes: 0, ..*operands }.following(Rule::Move)),
        "SSM_CONV" => sliding_product(operands),
        "REGLU" => gated(operands, WorkKind::Arithmetic, 2),
        "SWIGLU" => gated(operands, WorkKind::Transcendental, 3),
        "GEGLU" | "GEGLU_ERF" | "GEGLU_QUICK" | "SWIGLU_OAI" => gated(operands, WorkKind::Transcendental, 6),
        _ => rule_of(op).map(|rule| operands.following(rule)),
    };
    known.unwrap_or(operands.unknown())
}

fn rule_of(op: &str) -> Option<Rule> {
    Some(match op {
        // A copy may be into a narrower type, and still reads all of its source.
        "CPY" | "DUP" => Rule::Convert(0),
        "CONT" | "ROLL" | "DIAG" | "TRI" => Rule::Move,
        "SQR" | "SGN" | "STEP" | "ADD1" | "DIAG_MASK_INF" => Rule::Plain(1),
        "SUM_ROWS" => Rule::Reduce(1),
        "CLAMP" => Rule::Plain(2),
        // ggml's normalisations have no scale or bias of their own.
        "RMS_NORM" | "L2_NORM" => Rule::Plain(3),
        FUSED_NORM => Rule::Plain(4),
        "NORM" | "GROUP_NORM" => Rule::Plain(5),
        // It computes its sines and cosines each time.
        "ROPE" | "GELU_QUICK" => Rule::Transcendental(3),
        "GELU_ERF" => Rule::Transcendental(5),
        _ => return Rule::of(op),
    })
}

/// The size of a dimension, counted from the innermost as ggml does.
fn size(tensor: &TensorType, dimension: usize) -> Option<u64> {
    tensor.shape.iter().rev().nth(dimension).map_or(Some(1), |&size| size.try_into().ok())
}

fn output_elements(operands: &Operands<'_>) -> Option<u64> {
    elements(&operands.outputs.first()?.shape)
}

/// The same, for a call that leaves so many bytes of its first input unread.
fn less_of_first(work: Work, unread: u64) -> Work {
    Work { weight_bytes: work.weight_bytes.saturating_sub(unread), ..work.less(unread) }
}

fn product(operands: &Operands<'_>) -> Option<Work> {
    let matrix = operands.inputs.first()?;
    let flops = output_elements(operands)?.checked_mul(size(matrix, 0)?)?.checked_mul(2);
    Some(operands.doing(product_kind(matrix), flops))
}

/// It reads only the experts that are chosen. Several tokens may choose the same one, so their bytes are a bound.
fn product_of_experts(operands: &Operands<'_>) -> Option<Work> {
    let [matrices, _, choices] = operands.inputs else { return None };
    let (experts, chosen) = (size(matrices, 2)?, elements(&choices.shape)?);
    let unread = matrices.bytes?.checked_div(experts)? * experts.saturating_sub(chosen);
    let mut work = less_of_first(product(operands)?, unread);
    if size(choices, 1)? > 1 {
        work.bytes = work.bytes.estimated();
    }
    Some(work)
}

/// Its inputs are queries, keys, values and a mask. The cache is padded, and the kernel skips what the mask hides, so
/// without `visible` the work is only a bound.
pub fn attention(operands: &Operands<'_>, visible: Option<Visible>) -> Option<Work> {
    let [queries, keys, values, others @ ..] = operands.inputs else { return None };
    let (all_cells, tokens) = (size(keys, 1)?.checked_mul(size(keys, 3)?)?, size(queries, 1)?);
    let all = Visible { pairs: tokens.checked_mul(size(queries, 3)?)?.checked_mul(size(keys, 1)?)?, cells: all_cells };
    let Visible { pairs, cells } = visible.unwrap_or(all);
    let for_a_pair = size(queries, 2)?.checked_mul(size(keys, 0)? + size(values, 0)?)?;
    let for_a_cell = keys.bytes?.checked_add(values.bytes?)?.checked_div(all_cells)?;
    let work = operands.doing(product_kind(keys), pairs.checked_mul(for_a_pair)?.checked_mul(2));
    let mut work = work.less(for_a_cell * all_cells.saturating_sub(cells));
    let Some(mask) = others.first() else { return Some(work) };
    // Older builds pad the mask with rows that no token reads.
    let mask_rows = size(mask, 1)?;
    work = work.less(mask.bytes?.checked_div(mask_rows)? * mask_rows.saturating_sub(tokens));
    if size(mask, 3)? != size(keys, 3)? || others.iter().any(|other| other.element == "int32") {
        // Sequences then share cells, or pick them by an index, and the mask does not say which.
        work.bytes = work.bytes.estimated();
    }
    Some(if visible.is_none() { work.estimated() } else { work })
}

/// The rows are read in the table's own type, which may be quantised.
fn taking_rows(operands: &Operands<'_>) -> Option<Work> {
    let [table, indices] = operands.inputs else { return None };
    let rows = elements(&table.shape)?.checked_div(size(table, 0)?)?;
    let unread = table.bytes?.checked_div(rows)? * rows.saturating_sub(elements(&indices.shape)?);
    Some(less_of_first(operands.doing(WorkKind::Indexing, Some(0)), unread))
}

fn sliding_product(operands: &Operands<'_>) -> Option<Work> {
    let flops = output_elements(operands)?.checked_mul(size(operands.inputs.get(1)?, 0)?)?.checked_mul(2);
    Some(operands.doing(WorkKind::Arithmetic, flops))
}

/// An activation times a gate. The two may be the halves of one input.
fn gated(operands: &Operands<'_>, kind: WorkKind, operations: u64) -> Option<Work> {
    Some(operands.doing(kind, output_elements(operands)?.checked_mul(operations)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use opmeter_core::work::Amount;

    #[test]
    fn filling_a_tensor_only_writes_it() {
        let tensors = [TensorType { element: "float32".into(), shape: vec![2, 8], bytes: Some(64) }];
        let operands = Operands { inputs: &tensors, outputs: &tensors, weight_bytes: 0, packed_bytes: Some(0) };
        assert_eq!(work("FILL", &operands).bytes, Amount::Exact(64));
    }
}
