//! Which of the model's constants a node uses.
//!
//! An event lists a node's inputs and gives the bytes of the constant ones. But it leaves out every weight that the
//! kernel has packed into a layout of its own, and those are the large ones; nor does it count the constants of an
//! outer graph. They are found in the graph from before the last fusions, which is the only one that a provider is shown.

use crate::graph::{Graph, Input, Node};
use hashbrown::HashMap;
use opmeter_core::{TensorList, TensorType};

/// Operators whose name holds one of these multiply by a second tensor, which they pack if it is constant.
const PRODUCTS: [&str; 6] = ["MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN"];
/// Operators that take the weights of several fused products as their second input.
const ATTENTIONS: [&str; 2] = ["Attention", "QAttention"];
/// A product whose matrix is quantised in blocks, with the shape `[columns, blocks, bytes of a block]`.
const BLOCKED_PRODUCT: &str = "MatMulNBits";
/// The search for inputs with a given size tries every subset of up to this many.
const MOST_CANDIDATES: usize = 12;

/// What an event says about a call.
pub struct Call<'a> {
    pub name: &'a str,
    pub op: &'a str,
    pub inputs: &'a [TensorType],
    pub outputs: &'a [TensorType],
    /// Of those among `inputs` that are constants of the node's own graph.
    pub constant_bytes: u64,
    pub is_in_main_graph: bool,
}

/// The constants that a call uses.
pub struct Weights {
    /// `None` where only their size can be told.
    types: Option<Vec<TensorType>>,
    pub bytes: Option<u64>,
    /// Those that its event does not list.
    pub packed: Vec<TensorType>,
}

impl Weights {
    pub fn packed_bytes(&self) -> Option<u64> {
        bytes_of(&self.packed)
    }

    pub fn list(&self) -> TensorList {
        match (&self.types, self.bytes) {
            (Some(types), bytes) => TensorList::new(types, bytes),
            (None, Some(bytes)) => TensorList::of_size(bytes),
            (None, None) => TensorList::UNKNOWN,
        }
    }
}

/// The nodes of a model's graph and of the graphs inside it.
#[derive(Default)]
pub struct ModelNodes {
    /// A name is unique only within one graph.
    by_name: HashMap<String, Vec<Node>>,
    /// Each type that a constant has, once.
    constants: Vec<TensorType>,
    /// The types of the constants that are used by a graph inside their own.
    outer_constants: Vec<TensorType>,
}

impl ModelNodes {
    pub fn add(&mut self, graph: Graph) {
        self.outer_constants.extend(graph.outer_constants);
        for node in graph.nodes {
            for constant in node.constants() {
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

    /// `None` if they cannot be told.
    pub fn weights_of(&self, call: &Call<'_>) -> Option<Weights> {
        let namesakes = self.by_name.get(call.name).map_or(&[][..], Vec::as_slice);
        let mut own_nodes = namesakes.iter().filter(|node| can_have_made(node, call));
        let Some(own_node) = own_nodes.next() else { return self.weights_of_fused_node(call) };
        if own_nodes.any(|other| other.constants().ne(own_node.constants())) {
            return None;
        }
        let weights = Vec::from_iter(own_node.constants().cloned());
        let packed = unlisted_constants(&own_node.inputs, call.inputs)?;
        Some(Weights { bytes: bytes_of(&weights), types: Some(weights), packed })
    }

    /// The packed weights, followed by those that the event lists.
    fn weights_of_fused_node(&self, call: &Call<'_>) -> Option<Weights> {
        if !call.is_in_main_graph && call.inputs.iter().any(|input| self.outer_constants.contains(input)) {
            return None;
        }
        let packed = self.packed_by_fused_node(call)?;
        let bytes = bytes_of(&packed)? + call.constant_bytes;
        // Types that the model's constants have are tried first, but a fusion may have given a weight a new shape.
        let known = Vec::from_iter(call.inputs.iter().filter(|input| self.constants.contains(input)).cloned());
        let listed = with_size(&known, call.constant_bytes).or_else(|| with_size(call.inputs, call.constant_bytes));
        Some(Weights { types: listed.map(|listed| [packed.clone(), listed].concat()), bytes: Some(bytes), packed })
    }

    fn packed_by_fused_node(&self, call: &Call<'_>) -> Option<Vec<TensorType>> {
        // The inputs of a matrix product do not show whether it has its matrix, since a bias or a residual looks like one.
        let is_matrix_product = call.op.contains("MatMul") || call.op.contains("Gemm");
        if !is_matrix_product && !lacks_an_operand(call) {
            return Some(Vec::new());
        }
        let packed = self.origin_of(call).map(|origin| unlisted_matrices(origin, call));
        match packed {
            Some(packed) if !packed.is_empty() || !lacks_an_operand(call) => Some(packed),
            _ if is_matrix_product => self.matrix_that_fits(call),
            _ => None,
        }
    }

    /// The product that a fused one has replaced. Its name is the first part of the fused node's.
    fn origin_of(&self, call: &Call<'_>) -> Option<&Node> {
        let separators = call.name.rmatch_indices(|letter: char| !letter.is_alphanumeric());
        let mut prefixes = std::iter::once(call.name).chain(separators.map(|(place, _)| &call.name[..place]));
        let [origin] = &prefixes.find_map(|prefix| self.by_name.get(prefix))?[..] else { return None };
        PRODUCTS.iter().any(|kind| origin.op.contains(kind) && call.op.contains(kind)).then_some(origin)
    }

    /// For a matrix product of unknown origin: the one type of constant that leads from the last dimension of its
    /// input to that of its output, or none if the event lists its matrix.
    fn matrix_that_fits(&self, call: &Call<'_>) -> Option<Vec<TensorType>> {
        let (&from, &to) = (call.inputs.first()?.shape.last()?, call.outputs.first()?.shape.last()?);
        let fits = |tensor: &&TensorType| match call.op {
            BLOCKED_PRODUCT => tensor.shape.len() == 3 && tensor.shape[0] == to,
            // `Gemm` may take its matrix transposed.
            _ => tensor.shape == [from, to] || call.op.contains("Gemm") && tensor.shape == [to, from],
        };
        let candidates = Vec::from_iter(self.constants.iter().filter(fits).cloned());
        if candidates.is_empty() {
            return (!lacks_an_operand(call)).then(Vec::new);
        }
        match call.inputs[1..].iter().find(fits) {
            Some(listed) if listed.bytes? <= call.constant_bytes => Some(Vec::new()),
            // This is either the second operand, or a residual beside a packed matrix.
            Some(_) => None,
            None => (candidates.len() == 1).then_some(candidates),
        }
    }
}

fn bytes_of<'a>(tensors: impl IntoIterator<Item = &'a TensorType>) -> Option<u64> {
    tensors.into_iter().map(|tensor| tensor.bytes).sum()
}

/// Whether a call can be one of this node, as it was before the last fusions.
fn can_have_made(node: &Node, call: &Call<'_>) -> bool {
    let has_enough_constants = bytes_of(node.constants()).is_none_or(|bytes| bytes >= call.constant_bytes);
    node.op == call.op && has_enough_constants && unlisted_constants(&node.inputs, call.inputs).is_some()
}

/// If `listed` is a node's inputs, less some of the constant ones: those constants.
fn unlisted_constants(inputs: &[Input], listed: &[TensorType]) -> Option<Vec<TensorType>> {
    let fits = |input: &Input, tensor: &TensorType| !matches!(input, Input::Constant(constant) if constant != tensor);
    if inputs.len() <= listed.len() {
        let all_fit =
            inputs.len() == listed.len() && inputs.iter().zip(listed).all(|(input, tensor)| fits(input, tensor));
        return all_fit.then(Vec::new);
    }
    let (first, others) = (&inputs[0], &inputs[1..]);
    if listed.first().is_some_and(|tensor| fits(first, tensor))
        && let Some(unlisted) = unlisted_constants(others, &listed[1..])
    {
        return Some(unlisted);
    }
    let Input::Constant(constant) = first else { return None };
    Some([vec![constant.clone()], unlisted_constants(others, listed)?].concat())
}

/// The constant matrices of a node that the event of the node which replaced it does not list.
fn unlisted_matrices(origin: &Node, call: &Call<'_>) -> Vec<TensorType> {
    let (mut unlisted, mut bytes_left) = (Vec::new(), call.constant_bytes);
    // From the last, since a bias or a scale comes after the matrix, and is likelier to be listed.
    for input in origin.inputs.iter().rev() {
        let (Input::Constant(matrix) | Input::Dequantised(matrix)) = input else { continue };
        let Some(bytes) = matrix.bytes.filter(|_| matrix.shape.len() >= 2) else { continue };
        if bytes <= bytes_left && call.inputs.iter().any(|listed| listed.bytes == matrix.bytes) {
            bytes_left -= bytes;
        } else {
            unlisted.insert(0, matrix.clone());
        }
    }
    unlisted
}

fn lacks_an_operand(call: &Call<'_>) -> bool {
    let second_rank = call.inputs.get(1).map_or(0, |input| input.shape.len());
    if call.op == BLOCKED_PRODUCT {
        return second_rank != 3;
    }
    if ATTENTIONS.contains(&call.op) {
        return second_rank < 2;
    }
    let matrices = call.inputs.iter().filter(|input| input.shape.len() >= 2).count();
    matrices < 2 && PRODUCTS.iter().any(|kind| call.op.contains(kind))
}

/// Those of the tensors that take `bytes` together. `None` if none do, or if several choices with different types do.
fn with_size(tensors: &[TensorType], bytes: u64) -> Option<Vec<TensorType>> {
    let is_small_enough = |tensor: &&TensorType| tensor.bytes.is_some_and(|own| (1..=bytes).contains(&own));
    let candidates = Vec::from_iter(tensors.iter().filter(is_small_enough));
    if candidates.len() > MOST_CANDIDATES {
        return None;
    }
    let mut found: Option<Vec<TensorType>> = None;
    // A subset is a mask with one bit for each candidate. Later candidates come first, as weights follow a node's data.
    for mask in (0..1u32 << candidates.len()).rev() {
        let members = (0..candidates.len()).filter(|place| mask >> place & 1 == 1).map(|place| candidates[place]);
        if bytes_of(members.clone()) != Some(bytes) {
            continue;
        }
        let subset = Vec::from_iter(members.cloned());
        match &found {
            Some(first) if first.len() != subset.len() || subset.iter().any(|it| !first.contains(it)) => return None,
            Some(_) => (),
            None => found = Some(subset),
        }
    }
    found
}
