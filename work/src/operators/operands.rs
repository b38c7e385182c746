//! The tensors of a call, and the bytes that it must move.

use super::rules::Rule;
use opmeter_core::TensorType;
use opmeter_core::report::WorkKind;
use opmeter_core::work::{Amount, Work};

/// The tensors of one call.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    /// As the executor lists them, in the operator's order.
    pub inputs: &'a [TensorType],
    /// What it produces.
    pub outputs: &'a [TensorType],
    /// The size of the model's constants that it uses, whether `inputs` has them or not.
    pub weight_bytes: u64,
    /// The part of that which `inputs` lacks, since the executor has packed it into the operator. `None` if not known.
    pub packed_bytes: Option<u64>,
}

/// `None` if a size is negative, or if the product does not fit into 64 bits.
pub fn elements(shape: &[i64]) -> Option<u64> {
    shape.iter().try_fold(1u64, |product, &size| product.checked_mul(size.try_into().ok()?))
}

/// The kind of a product whose operand has this type.
pub fn product_kind(operand: &TensorType) -> WorkKind {
    if operand.element == "float32" { WorkKind::Product } else { WorkKind::OtherProduct }
}

fn bytes_of(tensors: &[TensorType]) -> Option<u64> {
    tensors.iter().try_fold(0u64, |sum, tensor| sum.checked_add(tensor.bytes?))
}

impl Operands<'_> {
    /// For an operator with no formula. Only the size of its outputs is known.
    pub fn unknown(&self) -> Work {
        Work { output_bytes: self.output_bytes().into(), ..Work::default() }
    }

    /// For an operator whose work is all in the calls nested in it.
    pub fn nesting(&self) -> Work {
        Work { flops: Amount::Exact(0), bytes: Amount::Exact(0), ..self.unknown() }
    }

    /// For an operator that reads each input once, and writes each output once.
    pub fn doing(&self, kind: WorkKind, flops: Option<u64>) -> Work {
        let Some(flops) = flops else { return self.unknown() };
        let bytes = || bytes_of(self.inputs)?.checked_add(self.packed_bytes?)?.checked_add(self.output_bytes()?);
        Work {
            kind,
            flops: Amount::Exact(flops),
            bytes: bytes().into(),
            weight_bytes: self.weight_bytes,
            ..self.unknown()
        }
    }

    /// For an operator that follows a rule.
    pub fn following(&self, rule: Rule) -> Work {
        if self.packed_bytes.is_none() {
            // Only products pack their weights.
            return Self { packed_bytes: Some(0), ..*self }.following(rule);
        }
        match rule {
            Rule::View => Work::NONE,
            Rule::Move => self.moving(),
            Rule::Rotate => self.without_tables(self.doing(WorkKind::Arithmetic, self.for_each_element(3))),
            Rule::Convert(operations) => self.doing(WorkKind::Movement, self.for_each_element(operations)),
            Rule::Plain(operations) | Rule::Reduce(operations) => {
                self.doing(WorkKind::Arithmetic, self.for_each_element(operations))
            }
            Rule::Transcendental(operations) => self.doing(WorkKind::Transcendental, self.for_each_element(operations)),
            Rule::Take => self.taking_part().unwrap_or(self.unknown()),
            Rule::Replace => self.replacing_part().unwrap_or(self.unknown()),
        }
    }

    /// A broadcast has the most elements in its output, and a reduction in its input.
    pub fn for_each_element(&self, operations: u64) -> Option<u64> {
        let of_input = self.inputs.first().map_or(Some(0), |input| elements(&input.shape))?;
        elements(&self.outputs.first()?.shape)?.max(of_input).checked_mul(operations)
    }

    /// Takes the sines and cosines of a rotary embedding out of the bytes. A call reads only a few rows of those tables.
    pub fn without_tables(&self, work: Work) -> Work {
        let Some((first, others)) = self.inputs.split_first() else { return work };
        let tables = others.iter().filter(|tensor| tensor.shape.len() == 2 && tensor.element == first.element);
        match tables.filter_map(|table| table.bytes).sum() {
            0 => work,
            unread => {
                let work = work.less(unread);
                Work { bytes: work.bytes.estimated(), weight_bytes: work.weight_bytes.saturating_sub(unread), ..work }
            }
        }
    }

    /// One that crops or shrinks reads no more than it puts out.
    fn moving(&self) -> Work {
        let unread = || Some(self.inputs.first()?.bytes?.saturating_sub(self.output_bytes()?));
        self.doing(WorkKind::Movement, Some(0)).less(unread().unwrap_or(0))
    }

    fn output_bytes(&self) -> Option<u64> {
        bytes_of(self.outputs).filter(|_| !self.outputs.is_empty())
    }

    /// Of its first input, it reads only as much as it puts out.
    fn taking_part(&self) -> Option<Work> {
        let (whole, indices) = self.inputs.split_first()?;
        let (whole, output) = (whole.bytes?, self.output_bytes()?);
        let taken = whole.min(output);
        let bytes = taken.checked_add(bytes_of(indices)?)?.checked_add(output)?;
        let weight_bytes = if self.weight_bytes >= whole { taken } else { 0 };
        Some(Work { bytes: Amount::Exact(bytes), weight_bytes, ..self.doing(WorkKind::Indexing, Some(0)) })
    }

    /// In place, it reads its indices and the new values, and writes only those.
    fn replacing_part(&self) -> Option<Work> {
        let (whole, others) = self.inputs.split_first()?;
        let values = others.iter().rfind(|tensor| tensor.element == whole.element)?;
        let bytes = bytes_of(others)?.checked_add(values.bytes?)?;
        Some(Work { bytes: Amount::Exact(bytes), weight_bytes: 0, ..self.doing(WorkKind::Indexing, Some(0)) })
    }
}
