//! The operators of ONNX, and those that ONNX Runtime fuses them into.

use super::operands::{Operands, elements, product_kind};
use super::rules::Rule;
use indexmap::IndexMap;
use opmeter_core::TensorType;
use opmeter_core::report::WorkKind;
use opmeter_core::work::{Amount, Work};

/// The few attributes of a node that its work depends on. Each is empty if the node has none, or was not found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes {
    /// A pool's window.
    pub kernel_shape: Vec<i64>,
    /// That of an `Einsum`.
    pub equation: String,
    /// How a `Resize` interpolates.
    pub mode: String,
}

/// The work of one call of a node. `packed` are the types of the constants that it uses and its inputs lack.
pub fn onnx_work(op: &str, operands: &Operands<'_>, packed: &[TensorType], attributes: &Attributes) -> Work {
    if matches!(op, "Loop" | "If" | "Scan") {
        return operands.nesting();
    }
    let (Some(first), Some(output)) = (operands.inputs.first(), operands.outputs.first()) else {
        return operands.unknown();
    };
    let node = Node { operands, packed, first, output };
    let in_first_type = |multiply_adds| node.product(product_kind(first), multiply_adds);
    let quantised = |multiply_adds| node.product(WorkKind::OtherProduct, multiply_adds);
    match op {
        "MatMul" | "MatMulInteger" | "QLinearMatMul" => in_first_type(node.matmul()),
        "MatMulIntegerToFloat" | "DynamicQuantizeMatMul" if operands.packed_bytes.is_none() => {
            onnx_work(op, &node.with_packed_byte_matrix(), packed, attributes)
        }
        "MatMulIntegerToFloat" | "DynamicQuantizeMatMul" | "MatMulNBits" | "MatMulBnb4" => quantised(node.matmul()),
        "Gemm" | "FusedGemm" | "QGemm" | "FusedMatMul" | "TransposeMatMul" => in_first_type(node.transposing_matmul()),
        "Einsum" => in_first_type(node.einsum(&attributes.equation)),
        "Conv" | "FusedConv" | "NhwcConv" | "NhwcFusedConv" | "ConvInteger" | "QLinearConv" => {
            in_first_type(node.convolution(output)).less(node.skipped_by_strides().unwrap_or(0))
        }
        "ConvTranspose" => in_first_type(node.convolution(first)),
        "LSTM" | "GRU" | "RNN" => node.at_most_if_given_lengths(in_first_type(node.recurrence())),
        "DynamicQuantizeLSTM" => node.at_most_if_given_lengths(quantised(node.recurrence())),
        "Attention" | "QAttention" if node.projection().is_some() => in_first_type(node.projecting_attention()),
        "Attention" | "MultiHeadAttention" => node.at_most_if_given_lengths(in_first_type(node.attention())),
        "GroupQueryAttention" => {
            // It is causal, and may skip the half of the scores that it masks.
            let work = in_first_type(node.attention().filter(|_| !node.shares_its_cache()));
            operands.without_tables(Work { flops: work.flops.estimated(), ..work })
        }
        "MaxPool" | "AveragePool" | "NhwcMaxPool" | "QLinearAveragePool" if !attributes.kernel_shape.is_empty() => {
            operands.doing(WorkKind::Arithmetic, multiplied(&[&output.shape, &attributes.kernel_shape]))
        }
        "QLinearGlobalAveragePool" => operands.following(Rule::Plain(1)),
        "Sum" | "Max" | "Min" | "Mean" => operands.following(Rule::Plain(operands.inputs.len().max(2) as u64 - 1)),
        "Resize" | "Upsample" if attributes.mode == "nearest" => operands.following(Rule::Move),
        "Resize" | "Upsample" if attributes.mode == "linear" => node.linear_resize(),
        // With a third input, it may be training.
        "Dropout" if operands.inputs.len() > 2 => operands.unknown(),
        "EmbedLayerNormalization" => node.embedding(),
        _ => Rule::of(op).map_or(operands.unknown(), |rule| operands.following(rule)),
    }
}

/// The product of all the sizes.
fn multiplied(shapes: &[&[i64]]) -> Option<u64> {
    elements(&shapes.concat())
}

/// Most methods give multiply-adds, or `None` if the tensors are not as the operator should have them.
struct Node<'a> {
    operands: &'a Operands<'a>,
    packed: &'a [TensorType],
    first: &'a TensorType,
    output: &'a TensorType,
}

impl Node<'_> {
    /// A bias or an activation that is fused into a product is not counted.
    fn product(&self, kind: WorkKind, multiply_adds: Option<u64>) -> Work {
        self.operands.doing(kind, multiply_adds.and_then(|count| count.checked_mul(2)))
    }

    /// The tensors among which its weights come first. `None` if it is not known whether any are packed.
    fn packed_or_listed(&self) -> Option<&[TensorType]> {
        Some(if self.operands.packed_bytes? == 0 { &self.operands.inputs[1..] } else { self.packed })
    }

    /// For a product of 8-bit integers whose weights were not found: a matrix that is not listed is packed, and has
    /// a byte for each pair of an input and an output.
    fn with_packed_byte_matrix(&self) -> Operands<'_> {
        let is_listed = self.operands.inputs[1..].iter().any(|input| input.shape.len() >= 2);
        let sizes = [self.first, self.output].map(|tensor| tensor.shape.last().copied().unwrap_or(1));
        let packed_bytes = elements(&sizes).filter(|_| !is_listed).unwrap_or(0);
        Operands {
            packed_bytes: Some(packed_bytes),
            weight_bytes: self.operands.weight_bytes + packed_bytes,
            ..*self.operands
        }
    }

    fn matmul(&self) -> Option<u64> {
        multiplied(&[&self.output.shape, &[*self.first.shape.last()?]])
    }

    /// Its attributes may transpose the first operand, and do not come with its event. Either way, that operand holds
    /// a whole inner dimension for each row of the output.
    fn transposing_matmul(&self) -> Option<u64> {
        let ([batch @ .., one, other], [output_batch @ .., rows, columns]) =
            (&self.first.shape[..], &self.output.shape[..])
        else {
            return self.matmul();
        };
        let is_broadcast = batch.iter().rev().zip(output_batch.iter().rev()).all(|(own, all)| own == all || *own == 1);
        match (one == rows, other == rows) {
            (true, _) if is_broadcast => multiplied(&[&self.output.shape, &[*other]]),
            (_, true) if is_broadcast => multiplied(&[&self.output.shape, &[*one]]),
            // The batch dimensions are transposed too, and then none is broadcast.
            _ => multiplied(&[&self.first.shape, &[*columns]]),
        }
    }

    /// Of two operands: one multiply-add for each combination of all the labels.
    fn einsum(&self, equation: &str) -> Option<u64> {
        let terms = Vec::from_iter(equation.split("->").next()?.split(','));
        // A label that stands once in an equation with an output is summed away before the product.
        let stands_once = |label: char| label.is_alphabetic() && equation.matches(label).count() == 1;
        let sums_first = equation.contains("->") && equation.contains(stands_once);
        if terms.len() != 2 || self.operands.inputs.len() != 2 || sums_first {
            return None;
        }
        let mut sizes = IndexMap::<u32, i64>::new();
        for (term, input) in terms.iter().zip(self.operands.inputs) {
            let labels_of = |text: &str| Vec::from_iter(text.chars().filter(char::is_ascii_alphabetic).map(u32::from));
            let (before, after) = term.split_once("...").unwrap_or((term, ""));
            let (before, after) = (labels_of(before), labels_of(after));
            // The dimensions of an ellipsis are numbered from its end, below the code of any letter.
            let unnamed = (0..input.shape.len().checked_sub(before.len() + after.len())? as u32).rev();
            for (label, &size) in before.into_iter().chain(unnamed).chain(after).zip(&input.shape) {
                let known = sizes.entry(label).or_insert(size);
                *known = if *known == 1 { size } else { *known };
            }
        }
        elements(&Vec::from_iter(sizes.into_values()))
    }

    /// Each element of `tensor` meets one filter, which is all but the first dimension of the weights.
    fn convolution(&self, tensor: &TensorType) -> Option<u64> {
        let has_its_rank = |other: &&TensorType| other.shape.len() == self.first.shape.len();
        let filters = self.packed_or_listed()?.iter().find(has_its_rank)?;
        multiplied(&[&tensor.shape, filters.shape.get(1..)?])
    }

    /// The bytes of its input that a convolution with a window of one element steps over.
    fn skipped_by_strides(&self) -> Option<u64> {
        let filters = self.packed_or_listed()?.iter().find(|other| other.shape.len() == self.first.shape.len())?;
        let [count, channels, window @ ..] = &filters.shape[..] else { return None };
        let has_no_groups = [self.first.shape.get(1), self.first.shape.last()].contains(&Some(channels));
        let read = elements(&self.output.shape)?.checked_div(*count as u64)?.checked_mul(*channels as u64)?;
        let all = elements(&self.first.shape)?;
        let skipped = all.checked_sub(read)? * self.first.bytes?.checked_div(all)?;
        (has_no_groups && elements(window)? == 1).then_some(skipped)
    }

    /// A list of integers among its inputs gives the real length of each sequence, and the shapes only bound those.
    fn at_most_if_given_lengths(&self, work: Work) -> Work {
        let is_lengths = |input: &TensorType| input.shape.len() == 1 && matches!(&*input.element, "int32" | "int64");
        if self.operands.inputs.iter().any(is_lengths) { work.estimated() } else { work }
    }

    /// Each step of each sequence meets the weights of the input and those of the state.
    fn recurrence(&self) -> Option<u64> {
        let mut matrices = self.packed_or_listed()?.iter().filter(|tensor| tensor.shape.len() == 3);
        let (of_input, of_state) = (elements(&matrices.next()?.shape)?, elements(&matrices.next()?.shape)?);
        elements(self.first.shape.get(..2)?)?.checked_mul(of_input.checked_add(of_state)?)
    }

    /// The weights with which ONNX Runtime's own `Attention` makes its queries, keys and values from one input.
    fn projection(&self) -> Option<&TensorType> {
        let is_it =
            |tensor: &&TensorType| matches!(tensor.shape[..], [from, _] if Some(&from) == self.first.shape.last());
        self.packed_or_listed()?.first().filter(is_it)
    }

    fn projecting_attention(&self) -> Option<u64> {
        let (&[batch, queries, _], &[from, to]) = (&self.first.shape[..], &self.projection()?.shape[..]) else {
            return None;
        };
        // The keys and values that it returns are `[2, batch, heads, keys, size]`.
        let present = self.operands.outputs.get(1).and_then(|present| present.shape.get(3));
        let values = *self.output.shape.last()?;
        let scores_and_mix = elements(&[batch, queries, *present.unwrap_or(&queries), (to - values) / 2 + values])?;
        elements(&[batch, queries, from, to])?.checked_add(scores_and_mix)
    }

    /// Each element of the queries, and each of the output, meets every key.
    fn attention(&self) -> Option<u64> {
        // Keys are `[batch, keys, size]` or `[batch, heads, keys, size]`. Those that it returns hold the past ones too.
        let present = self.operands.outputs.get(1..3).map(|keys_and_values| &keys_and_values[0]);
        let has_past = self.operands.inputs.iter().skip(3).filter(|input| input.shape.len() == 4).count() >= 2;
        if has_past && present.is_none() {
            return None;
        }
        let keys = match present.or(self.operands.inputs.get(1))?.shape[..] {
            [_, keys, _] | [_, _, keys, _] => keys,
            _ => return None,
        };
        // Where queries, keys and values come packed into the first input, the queries are as large as the output.
        let is_packed = self.operands.inputs.get(1).is_none_or(|keys| keys.shape.len() != self.first.shape.len());
        let queries =
            if is_packed && self.first.shape.last() != self.output.shape.last() { self.output } else { self.first };
        multiplied(&[&queries.shape, &[keys]])?.checked_add(multiplied(&[&self.output.shape, &[keys]])?)
    }

    /// Such a cache has the shape of its capacity, and only a tensor's values say how much of it is in use.
    fn shares_its_cache(&self) -> bool {
        self.operands.outputs.get(1).is_some_and(|present| self.operands.inputs.contains(present))
    }

    /// Each output is a weighted sum of two neighbours along each axis that is resized.
    fn linear_resize(&self) -> Work {
        let axes = self.first.shape.iter().zip(&self.output.shape).filter(|(from, to)| from != to).count();
        let flops = multiplied(&[&self.output.shape, &vec![2; axes + 1]]);
        let work = self.operands.doing(WorkKind::Arithmetic, flops);
        // A smaller output leaves some of the input unread.
        if self.output.bytes < self.first.bytes { Work { bytes: Amount::Unknown, ..work } } else { work }
    }

    /// It takes a row of each table for each token, adds them and normalises the sum.
    fn embedding(&self) -> Work {
        let Some(output) = self.output.bytes else { return self.operands.unknown() };
        let is_table = |tensor: &&TensorType| tensor.shape.len() == 2 && tensor.element == self.output.element;
        let tables = Vec::from_iter(self.operands.inputs.iter().filter(is_table));
        let taken: u64 = tables.iter().filter_map(|table| table.bytes).map(|whole| whole.min(output)).sum();
        let work = self.operands.following(Rule::Plain(6 + tables.len() as u64));
        Work { bytes: Amount::Exact(taken + output), weight_bytes: taken, ..work }
    }
}
