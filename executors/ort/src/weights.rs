//! Which of the model's constants a node uses.
//!
//! An event lists a node's inputs and gives the bytes of the constant ones, but it leaves out every weight that the
//! kernel has packed into a layout of its own, and those are the large ones. They are found in the graph from before
//! the last optimisations, which is the only one that a provider is shown.

use crate::graph::Node;
use hashbrown::HashMap;
use opmeter_core::TensorType;

/// Operators whose name holds one of these multiply by a second tensor, which they pack if it is constant.
const PRODUCTS: [&str; 6] = ["MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN"];
/// Operators that take the weights of several fused products as their second input.
const ATTENTIONS: [&str; 2] = ["Attention", "QAttention"];
/// The search for inputs with a given size tries every subset of up to this many.
const MOST_CANDIDATES: usize = 16;

/// What an event says about a call.
pub struct Call<'a> {
    pub name: &'a str,
    pub op: &'a str,
    pub inputs: &'a [TensorType],
    pub outputs: &'a [TensorType],
    /// Of the constants among `inputs`.
    pub constant_bytes: u64,
}

/// The nodes of a model's graph and of the graphs inside it.
#[derive(Default)]
pub struct ModelNodes {
    /// A name is unique only within one graph.
    by_name: HashMap<String, Vec<Node>>,
    /// Each type that a constant has, once.
    constants: Vec<TensorType>,
}

impl ModelNodes {
    pub fn add(&mut self, nodes: Vec<Node>) {
        for node in nodes {
            for constant in &node.constants {
                if !self.constants.contains(constant) {
                    self.constants.push(constant.clone());
                }
            }
            self.by_name.entry(node.name.clone()).or_default().push(node);
        }
    }

    /// Whether exactly one node of all the graphs had this name.
    pub fn is_unique(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|nodes| nodes.len() == 1)
    }

    /// The packed weights, followed by those that the event lists. `None` if they cannot all be told.
    pub fn weights_of(&self, call: &Call<'_>) -> Option<Vec<TensorType>> {
        let mut weights = self.packed_by_own_node(call).or_else(|| self.packed_by_fused_node(call))?;
        weights.extend(self.listed_weights(call)?);
        Some(weights)
    }

    /// The inputs whose sizes add up to the event's figure. Types that the model's constants have are tried first,
    /// but an optimisation may have given a weight a new shape.
    fn listed_weights(&self, call: &Call<'_>) -> Option<Vec<TensorType>> {
        let known: Vec<_> = call.inputs.iter().filter(|input| self.constants.contains(input)).collect();
        with_size(&known, call.constant_bytes).or_else(|| with_size(&Vec::from_iter(call.inputs), call.constant_bytes))
    }

    /// For a node that was left as it was: the constants that the event lacks.
    fn packed_by_own_node(&self, call: &Call<'_>) -> Option<Vec<TensorType>> {
        let namesakes = self.by_name.get(call.name)?.iter().filter(|node| node.op == call.op);
        let mut possible = namesakes.filter_map(|node| lacking_constants(node, call));
        let first = possible.next()?;
        possible.all(|other| other == first).then_some(first)
    }

    fn packed_by_fused_node(&self, call: &Call<'_>) -> Option<Vec<TensorType>> {
        if !lacks_an_operand(call) {
            return Some(Vec::new());
        }
        let matrix = self.matrix_of_origin(call).or_else(|| self.matrix_that_fits(call))?;
        Some(vec![matrix.clone()])
    }

    /// A fused node's name begins with that of a node that it replaced.
    fn matrix_of_origin(&self, call: &Call<'_>) -> Option<&TensorType> {
        let mut prefixes = (1..=call.name.len()).rev().filter_map(|length| call.name.get(..length));
        let [origin] = &prefixes.find_map(|prefix| self.by_name.get(prefix))?[..] else { return None };
        let is_same_kind = PRODUCTS.iter().any(|kind| origin.op.contains(kind) && call.op.contains(kind));
        let matrices = origin.constants.iter().chain(&origin.dequantised).filter(|it| it.shape.len() >= 2);
        only(matrices).filter(|_| is_same_kind)
    }

    /// The one type of constant that leads from the last dimension of a product's input to that of its output.
    fn matrix_that_fits(&self, call: &Call<'_>) -> Option<&TensorType> {
        if !call.op.contains("MatMul") && !call.op.contains("Gemm") {
            return None;
        }
        let (&from, &to) = (call.inputs.first()?.shape.last()?, call.outputs.first()?.shape.last()?);
        let with_shape = |shape: [i64; 2]| self.constants.iter().filter(move |constant| constant.shape == shape);
        // `Gemm` may take its matrix transposed.
        let transposed = with_shape([to, from]).filter(|_| from != to && call.op.contains("Gemm"));
        only(with_shape([from, to]).chain(transposed))
    }
}

/// The constants of a node that are not among a call's inputs. `None` if the call cannot be one of that node.
fn lacking_constants(node: &Node, call: &Call<'_>) -> Option<Vec<TensorType>> {
    let bytes_of = |tensors: &[TensorType]| tensors.iter().filter_map(|tensor| tensor.bytes).sum::<u64>();
    let lacking_bytes = bytes_of(&node.constants).checked_sub(call.constant_bytes)?;
    let lacking = with_size(&Vec::from_iter(&node.constants), lacking_bytes)?;
    (call.inputs.len() + lacking.len() == node.inputs).then_some(lacking)
}

fn lacks_an_operand(call: &Call<'_>) -> bool {
    let is_matrix = |input: &TensorType| input.shape.len() >= 2;
    if ATTENTIONS.contains(&call.op) {
        return !call.inputs.get(1).is_some_and(is_matrix);
    }
    PRODUCTS.iter().any(|kind| call.op.contains(kind)) && call.inputs.iter().filter(|it| is_matrix(it)).count() < 2
}

/// Some of the tensors that take `bytes` together. Later ones are preferred, since weights follow a node's data.
fn with_size(tensors: &[&TensorType], bytes: u64) -> Option<Vec<TensorType>> {
    if bytes == 0 {
        return Some(Vec::new());
    }
    let fits = |tensor: &&&TensorType| tensor.bytes.is_some_and(|own| (1..=bytes).contains(&own));
    let candidates: Vec<_> = tensors.iter().filter(fits).collect();
    let candidates = &candidates[candidates.len().saturating_sub(MOST_CANDIDATES)..];
    // A subset is a mask with one bit for each candidate.
    let members = |mask: u32| candidates.iter().enumerate().filter(move |(place, _)| mask >> place & 1 == 1);
    let has_size = |&mask: &u32| members(mask).filter_map(|(_, tensor)| tensor.bytes).sum::<u64>() == bytes;
    let mask = (1..1u32 << candidates.len()).rev().find(has_size)?;
    Some(members(mask).map(|(_, &&tensor)| tensor.clone()).collect())
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
