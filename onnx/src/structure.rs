//! Finding the node of a model that one of an executor's nodes was made from, and so its layer.

use crate::attribute::AttributeValue;
use crate::layers::{SCOPES, layer_in_dotted, layer_in_path, modules_in_scopes, split_modules};
use crate::proto;
use prost::Message;
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// A node as a file or an executor describes it.
#[derive(Default)]
pub struct Described {
    /// Its own name.
    pub name: String,
    /// Its operator.
    pub op: String,
    /// The names of the values that it takes.
    pub inputs: Vec<String>,
    /// The names of those that it makes.
    pub outputs: Vec<String>,
    /// Its layer, where that is known from more than these names.
    pub layer: Option<Vec<String>>,
    /// The name and value of each attribute.
    pub attributes: Vec<(String, String)>,
}

/// A node with its neighbours, which are given by their places in the structure.
pub struct Linked {
    /// Its own name.
    pub name: String,
    /// Its operator.
    pub op: String,
    /// `None` if nothing says. It is empty for a node of the outermost module.
    layer: Option<Vec<String>>,
    /// The name and value of each attribute.
    pub attributes: Vec<(String, String)>,
    /// The nodes whose outputs it takes.
    pub producers: Vec<usize>,
    /// The nodes that take its outputs.
    pub consumers: Vec<usize>,
}

/// The nodes of a model's graphs, each after its producers.
#[derive(Default)]
pub struct Structure {
    /// In the order in which they were added.
    pub nodes: Vec<Linked>,
    by_name: HashMap<String, usize>,
    by_output: HashMap<String, usize>,
}

/// Whether an operator is a product or a convolution, under any of its names.
pub fn is_product(op: &str) -> bool {
    ["MatMul", "Gemm", "Conv"].iter().any(|kind| op.contains(kind))
}

impl Structure {
    /// That of an ONNX file, whose weights are not read. `None` if it cannot be read.
    pub fn of_file(path: &Path) -> Option<Self> {
        let file = std::fs::File::open(path).ok()?;
        // SAFETY: the map is only read, while its model is being loaded from the same file.
        Self::of_bytes(&unsafe { memmap2::Mmap::map(&file) }.ok()?)
    }

    /// That of an ONNX model in memory.
    pub fn of_bytes(bytes: &[u8]) -> Option<Self> {
        let mut structure = Self::default();
        structure.add_file_graph(proto::Model::decode(bytes).ok()?.graph?);
        Some(structure)
    }

    fn add_file_graph(&mut self, graph: proto::Graph) {
        let entries = graph.nodes.iter().flat_map(|node| &node.metadata).filter(|entry| entry.key == SCOPES);
        let all_scopes = Vec::from_iter(entries.map(|entry| entry.value.clone()));
        let called = HashSet::from_iter(all_scopes.iter().flat_map(|list| modules_in_scopes(list)));
        let mut described = Vec::new();
        for node in graph.nodes.into_iter().filter(|node| node.op != "Constant") {
            let layer = match node.metadata.iter().find(|entry| entry.key == SCOPES) {
                Some(scopes) => Some(split_modules(modules_in_scopes(&scopes.value).pop().unwrap_or(""), &called)),
                // The dynamo exporter gives no scopes to a node that it has fused, but its weights keep their names.
                None => node.inputs.get(1).filter(|_| !called.is_empty()).and_then(|it| layer_in_dotted(it, &called)),
            };
            let mut attributes = Vec::new();
            for attribute in node.attributes {
                if let Some(value) = AttributeValue::in_file(&attribute).and_then(|value| value.text()) {
                    attributes.push((attribute.name, value));
                } else if let Some(inner) = attribute.graph {
                    self.add_file_graph(inner);
                }
            }
            described.push(Described {
                name: node.name,
                op: node.op,
                inputs: node.inputs,
                outputs: node.outputs,
                layer,
                attributes,
            });
        }
        self.add_graph(described);
    }

    /// Adds the nodes of one graph, each after its producers. Where graphs share a name, the last one has it.
    pub fn add_graph(&mut self, graph: Vec<Described>) {
        let first = self.nodes.len();
        for node in graph {
            let place = self.nodes.len();
            let makers = node.inputs.iter().filter_map(|input| self.by_output.get(input).copied());
            let mut producers = Vec::from_iter(makers.filter(|&maker| maker >= first));
            producers.sort_unstable();
            producers.dedup();
            for &producer in &producers {
                self.nodes[producer].consumers.push(place);
            }
            let layer = (node.layer.or_else(|| layer_in_path(&node.name)))
                .or_else(|| layer_in_dotted(&node.name, &HashSet::new()))
                .or_else(|| layer_in_path(node.outputs.first()?));
            let (name, op, attributes) = (node.name.clone(), node.op, node.attributes);
            self.nodes.push(Linked { name, op, layer, attributes, producers, consumers: Vec::new() });
            self.by_name.insert(node.name, place);
            self.by_output.extend(node.outputs.into_iter().filter(|name| !name.is_empty()).map(|name| (name, place)));
        }
        // An optimiser's helper, such as a reshape before a product, is in the layer of the node that it serves.
        for place in (first..self.nodes.len()).rev() {
            self.take_layer_from(place, |node| &node.consumers);
        }
        for place in first..self.nodes.len() {
            self.take_layer_from(place, |node| &node.producers);
        }
    }

    fn take_layer_from(&mut self, place: usize, neighbours: fn(&Linked) -> &Vec<usize>) {
        if self.nodes[place].layer.is_none() {
            let layer = neighbours(&self.nodes[place]).iter().find_map(|&other| self.nodes[other].layer.clone());
            self.nodes[place].layer = layer;
        }
    }

    /// The place of the node with just this name.
    pub fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied().filter(|_| !name.is_empty())
    }

    /// The place of the node that makes this value.
    pub fn making(&self, value: &str) -> Option<usize> {
        self.by_output.get(value).copied()
    }

    /// The node that an executor's node is named after: its name starts with that node's, or with that of its output.
    pub fn origin_of(&self, name: &str) -> Option<usize> {
        let name = name.strip_prefix("fused ").unwrap_or(name);
        let ends = name.rmatch_indices(|letter: char| !letter.is_alphanumeric()).map(|(end, _)| end);
        // What follows a name with a number is another node's name, as in `node_linear_2` and `Gelu_token_5`.
        let is_numbering = |rest: &str| {
            let number = rest.strip_prefix("_token_").or(rest.strip_prefix('_'));
            number.is_some_and(|number| number.starts_with(|letter: char| letter.is_ascii_digit()))
        };
        let mut prefixes = [name.len()].into_iter().chain(ends).filter(|&end| !is_numbering(&name[end..]));
        prefixes.find_map(|end| self.named(&name[..end]).or_else(|| self.making(&name[..end])))
    }

    /// The product that was fused with the node at this place, such as the convolution before an activation. Where the
    /// way back to it forks, this gives the node at the fork.
    pub fn product_before(&self, mut place: usize) -> usize {
        const MOST_FUSED: usize = 6;
        let start = place;
        for _ in 0..MOST_FUSED {
            match self.nodes[place].producers[..] {
                [only] if !is_product(&self.nodes[place].op) => place = only,
                _ => return place,
            }
        }
        start
    }

    /// The layer of the node at this place.
    pub fn layer(&self, place: usize) -> Option<&[String]> {
        self.nodes[place].layer.as_deref()
    }
}
