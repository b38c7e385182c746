//! TVM's kernels. A compiled library holds none of their source, but TVM names each after its operators, as in
//! `fused_matmul1_add4_relu`, and passes its inputs first and its output last.

use super::operands::{Operands, elements, product_kind};
use super::rules::Rule;
use opmeter_core::TensorType;
use opmeter_core::report::WorkKind;
use opmeter_core::work::{Amount, Work};

/// The most words in the name of one operator, as in `adaptive_avg_pool2d`.
const MOST_WORDS: usize = 3;

/// A padded input can be smaller than a convolution's window: by half of that, and this many elements more.
const MOST_OVERHANG: i64 = 8;
/// The operators that follow a rule, as TVM names them. A kernel with another executor's name for one is a user's own.
const SIMPLE: &str = "reshape flatten squeeze expanddims transpose concatenate stack split pad tile repeat broadcastto \
    full zeros ones arange trilu flip layouttransform onehot cast quantize dequantize take gather gathernd stridedslice \
    dynamicstridedslice scatterelements scatternd add subtract multiply negative abs sign square relu maximum minimum \
    floor ceil round equal notequal less lessequal greater greaterequal logicaland logicalor logicalnot where isnan \
    isinf cumsum sum mean prod argmax argmin variance adaptiveavgpool1d adaptiveavgpool2d adaptiveavgpool3d \
    clip leakyrelu prelu batchnorm rmsnorm layernorm instancenorm groupnorm divide floordivide mod sqrt rsqrt exp log \
    power erf sin cos tan asin acos atan sinh cosh tanh sigmoid softplus silu selu softmax logsoftmax gelu gelutanh";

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
    let is_split = name.trim_end_matches(|c: char| c.is_ascii_digit()) == "split";
    let (inputs, outputs) = tensors.split_at(if is_split { tensors.len().min(1) } else { tensors.len().max(1) - 1 });
    let operands = Operands { inputs, outputs, weight_bytes: 0, packed_bytes: Some(0) };
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let operators = operators_in(name).unwrap_or_default();
    let reduces = operators.iter().any(|operator| matches!(operator, Operator::Simple(Rule::Reduce(_))));
    // No argument shows the size of what such a kernel reduces.
    let reduces_copies = reduces && has_any(&["broadcast_to", "tile", "repeat"]);

    match work_of(&operators, &operands).filter(|_| !reduces_copies) {
        Some(work) if !is_split && has_any(&["split", "batch_norm"]) => {
            // It has several outputs, which together are about as large as its largest tensor.
            let largest = tensors.iter().map(|tensor| tensor.bytes).max().flatten();
            Work { output_bytes: Amount::from(largest).estimated(), ..work.estimated() }
        }
        Some(work) => work,
        // That the last tensor is the one output is a guess.
        None => Work { output_bytes: operands.unknown().output_bytes.estimated(), ..Work::default() },
    }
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
        // The elementwise ones are `maximum` and `minimum`.
        "max" | "min" => Some(Operator::Simple(Rule::Reduce(1))),
        // A kernel copies, even where its operator is a view.
        name if SIMPLE.split_ascii_whitespace().any(|known| known == name) => {
            Rule::of(name).map(|rule| Operator::Simple(if rule == Rule::View { Rule::Move } else { rule }))
        }
        _ => None,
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
/// `None` unless all layouts that fit the shapes give one count.
fn convolution(input: &TensorType, filters: &TensorType, output: &TensorType) -> Option<u64> {
    let last = input.shape.len().checked_sub(1).filter(|&last| last >= 2)?;
    if filters.shape.len() != last + 1 || output.shape.len() != last + 1 {
        return None;
    }
    // The axis of the data's channels, and those of the filters' count and channels: NCHW with OIHW, and NHWC with
    // HWIO or OHWI.
    let layouts = [(1, 0, 1), (last, last, last - 1), (last, 0, last)];
    let mut counts = Vec::new();
    for (channel_axis, count_axis, inner_axis) in layouts {
        let (channels, count, inner) =
            (input.shape[channel_axis], filters.shape[count_axis], filters.shape[inner_axis]);
        let has_whole_groups =
            inner > 0 && channels >= inner && channels % inner == 0 && count % (channels / inner) == 0;
        let window =
            (0..=last).filter(|&axis| axis != count_axis && axis != inner_axis).map(|axis| filters.shape[axis]);
        let extents = (1..=last).filter(|&axis| axis != channel_axis).map(|axis| input.shape[axis]);
        let fits_input = window.zip(extents).all(|(window, extent)| window <= 2 * extent + MOST_OVERHANG);
        if count == output.shape[channel_axis] && has_whole_groups && fits_input {
            counts.push(elements(&output.shape)?.checked_mul(elements(&filters.shape)?.checked_div(count as u64)?)?);
        }
    }
    counts.dedup();
    if let [only] = counts[..] { Some(only) } else { None }
}

/// The sizes of the tensors between fused operators are not known, so each is taken to work on the largest.
fn chain(rules: &[Rule], operands: &Operands<'_>) -> Option<Work> {
    let (takes, reduces) = (rules.contains(&Rule::Take), rules.iter().any(|rule| matches!(rule, Rule::Reduce(_))));
    if takes && reduces || rules.contains(&Rule::Replace) {
        return None;
    }
    let others = Vec::from_iter(rules.iter().copied().filter(|&rule| rule != Rule::Take));
    let mut work = operands.following(Rule::of_chain(&others).unwrap_or(Rule::Take));
    let (output, operations) = (operands.outputs.first()?, others.iter().map(|rule| rule.operations()).sum::<u64>());
    if takes {
        // Which tensors are only taken from is not known, so none counts for more than the output.
        let read = operands.inputs.iter().map(|input| input.bytes.min(output.bytes)).sum::<Option<u64>>()?;
        work.bytes = Amount::Estimated(read.checked_add(output.bytes?)?);
        work.flops = elements(&output.shape)?.checked_mul(operations).into();
        work.kind = if operations == 0 { WorkKind::Indexing } else { work.kind };
    } else if reduces {
        let largest = broadcast_elements(operands.inputs)?.max(elements(&output.shape)?);
        work.flops = largest.checked_mul(operations).into();
    }
    if reduces || rules.iter().filter(|rule| rule.operations() > 0).count() > 1 {
        work.flops = work.flops.estimated();
    }
    Some(work)
}

/// The elements of what the tensors broadcast to; or if they do not, those of the largest.
fn broadcast_elements(tensors: &[TensorType]) -> Option<u64> {
    let mut from_the_end = Vec::<i64>::new();
    for tensor in tensors {
        from_the_end.resize(from_the_end.len().max(tensor.shape.len()), 1);
        for (known, &size) in from_the_end.iter_mut().zip(tensor.shape.iter().rev()) {
            if *known != 1 && size != 1 && *known != size {
                return tensors.iter().map(|tensor| elements(&tensor.shape)).max()?;
            }
            *known = size.max(*known);
        }
    }
    elements(&from_the_end)
}
