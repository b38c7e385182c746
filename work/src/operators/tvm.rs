//! TVM's kernels. A compiled library holds none of their source, but TVM names each after its operators, as in
//! `fused_matmul1_add4_relu`, and passes its inputs first and its output last.

use super::operands::{Operands, elements, product_kind};
use super::rules::Rule;
use opmeter_core::TensorType;
use opmeter_core::report::WorkKind;
use opmeter_core::work::{Amount, Work};

/// The most words in the name of one operator, as in `adaptive_avg_pool2d`.
const MOST_WORDS: usize = 3;

/// One of the operators in a kernel's name.
#[derive(Clone, Copy, PartialEq)]
enum Operator {
    MatMul,
    Convolution,
    TransposedConvolution,
    Simple(Rule),
}

/// The work of one call of a kernel. It is unknown if the name has a word that is no known operator, or if the tensors
/// do not fit the operators.
pub fn tvm_work(name: &str, tensors: &[TensorType]) -> Work {
    let (inputs, outputs) =
        tensors.split_at(if is_split(name) { tensors.len().min(1) } else { tensors.len().max(1) - 1 });
    let operands = Operands { inputs, outputs, weight_bytes: 0, packed_bytes: Some(0) };
    operators_in(name).and_then(|operators| work_of(&operators, &operands)).unwrap_or_else(|| {
        // That the last tensor is the one output is then a guess.
        let unknown = operands.unknown();
        Work { output_bytes: unknown.output_bytes.estimated(), ..unknown }
    })
}

fn is_split(name: &str) -> bool {
    name.trim_end_matches(|c: char| c.is_ascii_digit()) == "split"
}

fn operators_in(name: &str) -> Option<Vec<Operator>> {
    // `tir_` keeps a kernel such as `tir_sqrt` from taking the name of a C function. `NT_` marks a transposed operand.
    let words = Vec::from_iter(name.split('_').filter(|word| !matches!(*word, "fused" | "tir" | "NT" | "")));
    let (mut operators, mut rest) = (Vec::new(), &words[..]);
    while !rest.is_empty() {
        let of_length = |length: usize| Some((operator(&rest.get(..length)?.concat())?, length));
        let (found, length) = (1..=MOST_WORDS).rev().find_map(of_length)?;
        operators.push(found);
        rest = &rest[length..];
    }
    Some(operators)
}

/// TVM numbers the kernels of one operator: `conv2d`, `conv2d1`.
fn operator(numbered: &str) -> Option<Operator> {
    match numbered.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "matmul" | "dense" | "batchmatmul" => Some(Operator::MatMul),
        "conv1d" | "conv2d" | "conv3d" | "groupconv1d" | "groupconv2d" => Some(Operator::Convolution),
        "conv1dtranspose" | "conv2dtranspose" | "conv3dtranspose" => Some(Operator::TransposedConvolution),
        // A kernel copies, even where its operator is a view.
        name => Rule::of(name).map(|rule| Operator::Simple(if rule == Rule::View { Rule::Move } else { rule })),
    }
}

fn work_of(operators: &[Operator], operands: &Operands<'_>) -> Option<Work> {
    let (&first, others) = operators.split_first()?;
    let rule = |operator: &Operator| if let Operator::Simple(rule) = operator { Some(*rule) } else { None };
    let mut rules = others.iter().map(rule).collect::<Option<Vec<_>>>()?;
    let (output, input) = (operands.outputs.first()?, operands.inputs.first());
    // The operands of a product come first. One tensor that is both of them is passed once to a fused kernel.
    let second = operands.inputs.get(1).or(input);
    let multiply_adds = match first {
        Operator::MatMul => matmul(input?, second?, output).or_else(|| matmul(input?, input?, output)),
        Operator::Convolution => convolution(input?, second?, output),
        Operator::TransposedConvolution => convolution(output, second?, input?),
        Operator::Simple(only) if rules.is_empty() => return Some(operands.following(only)),
        Operator::Simple(first) => {
            rules.insert(0, first);
            return chain(&rules, operands);
        }
    };
    Some(operands.doing(product_kind(input?), Some(multiply_adds?.checked_mul(2)?)))
}

fn matmul(left: &TensorType, right: &TensorType, output: &TensorType) -> Option<u64> {
    let inner = *left.shape.last()?;
    let fits = match (&right.shape[..], output.shape.last()) {
        (&[only], _) => only == inner,
        (&[.., one, other], Some(&columns)) => [one, other] == [inner, columns] || [other, one] == [inner, columns],
        _ => false,
    };
    elements(&output.shape)?.checked_mul(inner.try_into().ok()?).filter(|_| fits)
}

/// Each element of the output meets one filter. The channels come second or last, and the filters first or last.
fn convolution(input: &TensorType, filters: &TensorType, output: &TensorType) -> Option<u64> {
    let ([_, first_channels, .., last_channels], [_, first_filters, .., last_filters]) =
        (&input.shape[..], &output.shape[..])
    else {
        return None;
    };
    let divides = |part: i64, channels: i64| part > 0 && channels % part == 0;
    let filter = match &filters.shape[..] {
        shape if shape.len() != input.shape.len() => return None,
        [count, filter @ ..] if count == first_filters && divides(filter[0], *first_channels) => filter,
        [filter @ .., count] if count == last_filters && divides(*filter.last()?, *last_channels) => filter,
        [count, filter @ ..] if count == last_filters && divides(*filter.last()?, *last_channels) => filter,
        _ => return None,
    };
    elements(&output.shape)?.checked_mul(elements(filter)?)
}

/// The sizes of the tensors between fused operators are not known, so each is taken to work on the largest.
fn chain(rules: &[Rule], operands: &Operands<'_>) -> Option<Work> {
    let others = Vec::from_iter(rules.iter().copied().filter(|&rule| rule != Rule::Take));
    let mut work = operands.following(Rule::of_chain(&others).unwrap_or(Rule::Take));
    if rules.contains(&Rule::Replace) {
        return None;
    }
    if others.len() < rules.len() {
        // Which tensors are only taken from is not known, so none counts for more than the output.
        let output = operands.outputs.first()?;
        let read = operands.inputs.iter().map(|input| input.bytes.min(output.bytes)).sum::<Option<u64>>()?;
        let operations = others.iter().map(|rule| rule.operations()).sum::<u64>();
        work.bytes = Amount::Estimated(read.checked_add(output.bytes?)?);
        work.flops = elements(&output.shape)?.checked_mul(operations).into();
        work.kind = if operations == 0 { WorkKind::Indexing } else { work.kind };
    }
    let arithmetic = rules.iter().filter(|rule| rule.operations() > 0).count();
    if arithmetic > 1 {
        work.flops = work.flops.estimated();
    }
    Some(work)
}
