//! What an ONNX file declares: its inputs, and enough of its nodes to see what each input is used for.

use crate::array::Element;
use crate::proto::{self, Node};
use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::Path;

/// The most that protobuf allows. A larger model keeps its weights in other files.
const LARGEST_FILE: u64 = 1 << 31;
/// Operators whose first output has the values of their first input, perhaps in another type or shape.
const PASSING_ON: [&str; 12] = [
    "Cast",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "Expand",
    "Flatten",
    "Identity",
    "QuantizeLinear",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

/// One dimension of an input.
#[derive(Clone, Debug, PartialEq)]
pub enum Dim {
    /// The model takes no other size.
    Fixed(usize),
    /// Its name, or `INPUT.AXIS` if it has none.
    Symbolic(String),
}

impl Dim {
    /// Exporters write an open dimension that has no name in several ways.
    pub fn new(size: Option<i64>, name: &str, input: &str, axis: usize) -> Self {
        match (size.or(name.trim().parse().ok()), name.trim()) {
            (Some(size @ 0..), _) => Self::Fixed(size as usize),
            (Some(_), _) | (None, "" | "?" | "None") => Self::Symbolic(format!("{input}.{axis}")),
            (None, name) => Self::Symbolic(name.into()),
        }
    }
}

/// An input as the model declares it.
#[allow(missing_docs, reason = "the names say it all")]
pub struct Declared {
    pub name: String,
    pub element: Element,
    /// `None` if the model does not state its rank.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is a sequence of such tensors.
    pub is_sequence: bool,
}

/// A model's inputs and nodes. Those of nested graphs are listed beside the others, since a name is unique in all.
#[derive(Default)]
pub struct Graph {
    /// Without those that have a default.
    pub inputs: Vec<Declared>,
    nodes: Vec<Node>,
    /// The shapes of weights and other constants, by name.
    constants: HashMap<String, Vec<i64>>,
    /// For each value, the places of the nodes that take it.
    users: HashMap<String, Vec<usize>>,
    /// For each value, the place of the node that makes it.
    makers: HashMap<String, usize>,
}

impl Graph {
    /// For a model whose nodes cannot be seen.
    pub fn of_inputs(inputs: Vec<Declared>) -> Self {
        Self { inputs, ..Self::default() }
    }

    /// Whether a file is in ONNX Runtime's own format, which only that can read.
    pub fn is_ort_format(path: &Path) -> bool {
        let mut head = [0; 8];
        path.is_file()
            && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
            && head[4..] == *b"ORTM"
    }

    /// Reads an ONNX file.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let about = path.metadata().with_context(|| format!("cannot open the model {name}"))?;
        ensure!(about.is_file(), "{name} is not an ONNX model: it is not a file");
        ensure!(about.len() > 0, "{name} is not an ONNX model: it is empty");
        ensure!(
            path.extension().is_none_or(|extension| extension != "gguf"),
            "{name} is not an ONNX model; to profile llama.cpp, use `opmeter record -- llama-bench -m {name}`"
        );
        ensure!(about.len() <= LARGEST_FILE, "{name} is not an ONNX model: it is over the limit of 2 GiB");
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the model {name}"))?;
        ensure!(!bytes.starts_with(b"version https://git-lfs"), "{name} is only a Git LFS pointer; run `git lfs pull`");
        ensure!(
            !bytes.starts_with(b"PK\x03\x04") && path.extension().is_none_or(|extension| extension != "py"),
            "{name} is not an ONNX model; to profile PyTorch or a script, use `opmeter record -- python SCRIPT`"
        );
        let main = proto::Model::decode(&*bytes).ok().and_then(|model| model.graph);
        let mut main = main.with_context(|| format!("{name} is not an ONNX model, or it is truncated"))?;

        let (mut graph, inputs) = (Self::default(), std::mem::take(&mut main.inputs));
        graph.add(main);
        for input in inputs.into_iter().filter(|input| !graph.constants.contains_key(&input.name)).collect::<Vec<_>>() {
            graph.inputs.push(declare(input)?);
        }
        Ok(graph)
    }

    fn add(&mut self, graph: proto::Graph) {
        self.constants.extend(graph.initializers.into_iter().map(|tensor| (tensor.name, tensor.dims)));
        for mut node in graph.nodes {
            for attribute in &mut node.attributes {
                if let Some(inner) = attribute.graph.take() {
                    self.add(inner);
                }
                if let (Some(tensor), Some(output), "Constant") = (&attribute.tensor, node.outputs.first(), &*node.op) {
                    self.constants.insert(output.clone(), tensor.dims.clone());
                }
            }
            for input in &node.inputs {
                self.users.entry(input.clone()).or_default().push(self.nodes.len());
            }
            self.makers.extend(node.outputs.iter().map(|output| (output.clone(), self.nodes.len())));
            self.nodes.push(node);
        }
    }

    /// The nodes that take a value, or what became of it through casts and reshapes, each with its place among their inputs.
    fn uses(&self, value: &str) -> Vec<(&Node, usize)> {
        let (mut uses, mut open, mut seen) = (Vec::new(), vec![value], BTreeSet::new());
        while let Some(value) = open.pop() {
            for node in self.users.get(value).into_iter().flatten().map(|&place| &self.nodes[place]) {
                for place in (0..node.inputs.len()).filter(|&place| node.inputs[place] == value) {
                    match node.outputs.first() {
                        Some(output) if place == 0 && PASSING_ON.contains(&&*node.op) => {
                            open.extend(seen.insert(output).then_some(&**output));
                        }
                        _ => uses.push((node, place)),
                    }
                }
            }
        }
        uses
    }

    /// The shape of a constant, also after it has been cast or dequantised.
    fn constant_shape(&self, value: &str) -> Option<&[i64]> {
        let converted = || {
            let maker = &self.nodes[*self.makers.get(value)?];
            let source =
                maker.inputs.first().filter(|_| matches!(&*maker.op, "Cast" | "DequantizeLinear" | "Identity"));
            self.constants.get(source?)
        };
        self.constants.get(value).or_else(converted).map(Vec::as_slice)
    }

    /// The least size of the tables that an input's values are looked up in. One of unknown size has at least one row.
    pub(crate) fn table_size(&self, input: &str) -> Option<usize> {
        let size = |(node, place): (&Node, usize)| {
            let table = match (&*node.op, place) {
                ("Gather" | "GatherBlockQuantized", 1) => 0,
                ("EmbedLayerNormalization" | "QEmbedLayerNormalization", 0) => 2,
                ("EmbedLayerNormalization" | "QEmbedLayerNormalization", 1) => 4,
                _ => return None,
            };
            let axis =
                node.attributes.iter().find(|it| it.name == "axis" || it.name == "gather_axis").map_or(0, |it| it.int);
            let shape = node.inputs.get(table).and_then(|table| self.constant_shape(table)).unwrap_or_default();
            let axis = if axis < 0 { axis.saturating_add(shape.len() as i64) } else { axis };
            Some(shape.get(axis as usize).map_or(1, |&size| size.max(1) as usize))
        };
        self.uses(input).into_iter().filter_map(size).min()
    }

    /// The shape of the weights of a convolution that an input goes into: filters, channels, and then the kernel.
    pub(crate) fn first_convolution(&self, input: &str) -> Option<&[i64]> {
        self.uses(input).into_iter().find_map(|(node, place)| match (&*node.op, place) {
            ("Conv" | "ConvInteger", 0) => self.constant_shape(node.inputs.get(1)?),
            ("QLinearConv", 0) => self.constant_shape(node.inputs.get(3)?),
            _ => None,
        })
    }

    /// How many positions the model has an embedding for, going by the name that Hugging Face gives that weight.
    pub(crate) fn embedded_positions(&self) -> Option<usize> {
        let is_positions = |name: &str| name.contains("position_embedding") || name.contains("embed_positions");
        let shapes = self.constants.iter().filter(|(name, _)| is_positions(name)).map(|(_, shape)| shape);
        shapes.filter_map(|shape| usize::try_from(*shape.iter().nth_back(1)?).ok()).max()
    }

    /// The inputs that lead to the node which an executor's error names. All of them if it names none.
    pub fn inputs_behind(&self, error: &str) -> Vec<&str> {
        let is_named = |node: &&Node| !node.name.is_empty() && error.contains(&format!("'{}'", node.name));
        let mut open: Vec<_> = self.nodes.iter().filter(is_named).collect();
        let mut reached = BTreeSet::new();
        while let Some(node) = open.pop() {
            for input in node.inputs.iter().filter(|input| reached.insert(input.as_str())) {
                open.extend(self.makers.get(input).map(|&place| &self.nodes[place]));
            }
        }
        let all = || self.inputs.iter().map(|input| input.name.as_str());
        let behind: Vec<_> = all().filter(|input| reached.contains(input)).collect();
        if behind.is_empty() { all().collect() } else { behind }
    }
}

fn declare(input: proto::ValueInfo) -> Result<Declared> {
    let (name, mut value_type, mut is_sequence) = (input.name, input.value_type.unwrap_or_default(), false);
    if let Some(item) = value_type.optional.take().and_then(|optional| optional.item) {
        value_type = *item;
    }
    if let Some(item) = value_type.sequence.take().and_then(|sequence| sequence.item) {
        (value_type, is_sequence) = (*item, true);
    }
    let Some(tensor) = value_type.tensor else {
        bail!(
            "input `{name}` is neither a tensor nor a sequence of them; run the model in a script, under `opmeter record`"
        );
    };
    let Some(element) = Element::of_onnx(tensor.element) else {
        bail!(
            "input `{name}` has ONNX's type {}, of which no values can be made; run the model in a script, under `opmeter record`",
            tensor.element
        );
    };
    let dim = |(axis, dim): (usize, &proto::Dimension)| Dim::new(dim.size, &dim.name, &name, axis);
    let shape = tensor.shape.map(|shape| shape.dims.iter().enumerate().map(dim).collect());
    Ok(Declared { name, element, shape, is_sequence })
}
