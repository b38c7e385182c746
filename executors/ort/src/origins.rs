//! Which node of the model each of a session's nodes was made from. That gives its layer, its attributes and the flow.
//!
//! A provider sees the graph only from before the last fusions. Most fused nodes are named after a node or a value of
//! that graph. The others, such as `BiasGelu_token_5`, are found by where they run.

use crate::graph::Graph;
use hashbrown::HashMap;
use indexmap::IndexMap;
use opmeter_core::{Flow, Site, Step};
use opmeter_onnx::{Described, Structure, is_product};
use opmeter_sdk::host::OwnedNode;
use opmeter_work::Attributes;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// For fused operators, by a part of their name: the operators of which one is at the heart of what they replace.
const HEARTS: [(&str, &[&str]); 6] = [
    ("QuickGelu", &["Sigmoid"]),
    ("Gelu", &["Gelu", "FastGelu", "Erf", "Tanh"]),
    ("LayerNormalization", &["LayerNormalization", "SimplifiedLayerNormalization"]),
    ("Attention", &["Softmax"]),
    ("Conv", &["Conv", "QLinearConv"]),
    ("MaxPool", &["MaxPool"]),
];
/// How many nodes after the one that ran last are searched for such a heart.
const MOST_SEARCHED: usize = 64;

/// What is known of one of the session's nodes.
#[derive(Clone, Default)]
pub struct Origin {
    /// The place in the structure of the node that it was made from.
    node: Option<usize>,
    /// Whether its name did not lead there.
    pub is_guessed: bool,
    /// That node's name.
    pub name: String,
    pub layer: Vec<String>,
    pub attributes: Attributes,
    /// Its layer and attributes, as collectors are shown them.
    pub shown: Option<Arc<OwnedNode>>,
}

#[derive(Default)]
pub struct Origins {
    /// That of the model's file, which alone has the layers of a model from PyTorch's dynamo exporter.
    pub of_file: Option<Structure>,
    structure: Structure,
    /// For each node of the structure.
    attributes: Vec<Attributes>,
    /// Whether a node of another graph has its name but other attributes, so that neither's can be told.
    is_unclear: Vec<bool>,
    is_result: Vec<bool>,
    is_claimed: Vec<bool>,
    /// Whether a node of the main graph has several outputs. A flow keeps them all until the last use of any.
    has_several_outputs: bool,
    /// The nodes of the graph that was added last, which is the main one.
    main_graph: Range<usize>,
    /// By the name of their rows.
    known: HashMap<String, Origin>,
    /// That of the node which was new last, with the place of the last that has one.
    latest: Origin,
    /// The nodes of the main graph in the order of their first calls, by the name of their rows.
    order: IndexMap<String, Site>,
    is_flow_described: bool,
}

impl Origins {
    pub fn add(&mut self, graph: &Graph) {
        // The dynamo exporter names every node `node_` and something.
        if self.of_file.is_none() && graph.nodes.iter().any(|node| node.name.starts_with("node_")) {
            self.of_file = Structure::of_file(&graph.path);
        }
        let mut described = Vec::new();
        for node in &graph.nodes {
            let in_file = |file: &Structure| {
                let place = file.origin_of(&node.name).or_else(|| file.making(node.outputs.first()?))?;
                file.layer(place).map(Vec::from)
            };
            let (name, op, layer) = (node.name.clone(), node.op.clone(), self.of_file.as_ref().and_then(in_file));
            described.push(Described {
                name,
                op,
                inputs: node.input_names.clone(),
                outputs: node.outputs.clone(),
                layer,
                attributes: node.attribute_texts.clone(),
            });
            // Nodes of two graphs can have one name, and their events cannot be told apart.
            let namesake = self.structure.named(&node.name).map(|place| &self.attributes[place]);
            let is_clear = namesake.is_none_or(|other| *other == node.attributes);
            self.attributes.push(if is_clear { node.attributes.clone() } else { Attributes::default() });
            let differs = |&place: &usize| {
                let other = &self.structure.nodes[place].attributes;
                other.len() != node.attribute_texts.len() || other.iter().any(|it| !node.attribute_texts.contains(it))
            };
            let is_unclear = self.structure.named(&node.name).is_some_and(|it| self.is_unclear[it] || differs(&it));
            self.is_unclear.push(is_unclear);
            self.is_result.push(node.is_result);
        }
        self.has_several_outputs = graph.nodes.iter().any(|node| node.outputs.len() > 1);
        let first = self.structure.nodes.len();
        self.structure.add_graph(described);
        self.main_graph = first..self.structure.nodes.len();
        self.is_claimed.resize(self.structure.nodes.len(), false);
    }

    /// `row` is the name of its row, which tells it from its namesakes in other graphs.
    pub fn of(&mut self, row: &str, name: &str, op: &str) -> Origin {
        if !self.known.contains_key(row) {
            let found = self.find(name, op);
            self.latest = Origin { node: found.node.or(self.latest.node), ..found.clone() };
            self.known.insert(row.into(), found);
        }
        self.known[row].clone()
    }

    fn find(&mut self, name: &str, op: &str) -> Origin {
        // An optimiser that has no name for a node calls it after its operator, as an earlier one may have done.
        let fits = |&place: &usize| name != op || self.structure.nodes[place].op == op;
        // A node that is made again in another layout has its old name and a token.
        let remade = name.split_once("_token_").and_then(|(old, _)| self.structure.named(old).filter(|_| old != op));
        let by_name = self.structure.origin_of(name).filter(fits).or(remade.filter(|&it| !self.is_claimed[it]));
        let Some(mut node) = by_name.or_else(|| self.heart_of(op)) else {
            // A helper, such as a change of layout, is in the layer of the node before it, or else of the first.
            let first = self.main_graph.clone().find(|_| self.known.is_empty());
            let layer = first.and_then(|first| self.structure.layer(first)).unwrap_or(&self.latest.layer);
            let shown = OwnedNode::new(layer, &[]).map(Arc::new);
            return Origin { layer: layer.into(), is_guessed: true, shown, ..Origin::default() };
        };
        if is_product(op) {
            node = Some(self.structure.product_before(node)).filter(|&it| !self.is_claimed[it]).unwrap_or(node);
        }
        self.is_claimed[node] = true;
        let is_same_operator = op.ends_with(&self.structure.nodes[node].op);
        let layer = self.structure.layer(node).unwrap_or_default();
        let has_its_attributes = is_same_operator && by_name.is_some() && !self.is_unclear[node];
        let attributes = if has_its_attributes { &self.structure.nodes[node].attributes[..] } else { &[] };
        Origin {
            shown: OwnedNode::new(layer, attributes).map(Arc::new),
            node: Some(node),
            is_guessed: by_name.is_none(),
            name: self.structure.nodes[node].name.clone(),
            layer: layer.into(),
            attributes: if is_same_operator { self.attributes[node].clone() } else { Attributes::default() },
        }
    }

    /// The nearest node after the one that ran last which this operator can have replaced, or else the first.
    fn heart_of(&self, op: &str) -> Option<usize> {
        let (_, hearts) = HEARTS.iter().find(|(fused, _)| op.contains(fused))?;
        let is_heart = |&place: &usize| !self.is_claimed[place] && hearts.contains(&&*self.structure.nodes[place].op);
        let mut waiting = VecDeque::from_iter(self.latest.node);
        for _ in 0..MOST_SEARCHED {
            let Some(place) = waiting.pop_front() else { break };
            if is_heart(&place) {
                return Some(place);
            }
            waiting.extend(&self.structure.nodes[place].consumers);
        }
        self.main_graph.clone().find(is_heart)
    }

    /// Notes a call of a node of the main graph, with a site that the present profiler has interned.
    pub fn saw_call(&mut self, row: &str, site: &Site, is_current: impl Fn(&Site) -> bool) {
        if !self.order.get(row).is_some_and(is_current) {
            self.order.insert(row.into(), site.clone());
            self.is_flow_described = false;
        }
    }

    /// The flow of the main graph, if it has changed since it was last asked for.
    pub fn new_flow(&mut self, is_parallel: bool) -> Option<Flow> {
        if std::mem::replace(&mut self.is_flow_described, true) || self.order.is_empty() {
            return None;
        }
        let origins = Vec::from_iter(self.order.keys().map(|row| &self.known[row]));
        let own_node = |origin: &Origin| origin.node.filter(|node| self.main_graph.contains(node));
        let mut owners = vec![None; self.structure.nodes.len()];
        for (step, origin) in origins.iter().enumerate() {
            if let Some(node) = own_node(origin) {
                owners[node].get_or_insert(step);
            }
        }
        let is_unfused =
            owners[self.main_graph.clone()].iter().flatten().count() == self.main_graph.len().max(origins.len());
        self.give_fused_nodes_to_steps(&mut owners, &origins);

        let blank = |site: &Site| Step { site: site.clone(), inputs: Vec::new(), is_result: false };
        let mut steps = Vec::from_iter(self.order.values().map(blank));
        // A helper takes the output of the step before it, and later steps take the helper's in place of that.
        let mut stand_ins = Vec::from_iter(0..steps.len());
        for step in (1..steps.len()).rev().filter(|&step| own_node(origins[step]).is_none()) {
            steps[step].inputs.push(step - 1);
            stand_ins[step - 1] = stand_ins[step];
        }
        for node in self.main_graph.clone() {
            let Some(step) = owners[node] else { continue };
            let producers = self.structure.nodes[node].producers.iter().filter_map(|&producer| owners[producer]);
            steps[step].inputs.extend(producers.map(|input| stand_ins[input]).filter(|&input| input < step));
            steps[stand_ins[step]].is_result |= self.is_result[node];
        }
        Some(Flow { steps, is_estimate: is_parallel || !is_unfused || self.has_several_outputs })
    }

    /// A node that had no call is part of a fused one: of the one that it leads to, if that had to be guessed, and
    /// otherwise of the last that it follows.
    fn give_fused_nodes_to_steps(&self, owners: &mut [Option<usize>], origins: &[&Origin]) {
        for node in self.main_graph.clone().rev() {
            let next = self.structure.nodes[node].consumers.iter().filter_map(|&consumer| owners[consumer]).min();
            owners[node] = owners[node].or(next.filter(|&step| origins[step].is_guessed));
        }
        for node in self.main_graph.clone() {
            let last = self.structure.nodes[node].producers.iter().filter_map(|&producer| owners[producer]).max();
            owners[node] = owners[node].or(last);
        }
    }
}
