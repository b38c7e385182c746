//! What a node takes from the nodes before it: its layer, and whether its sizes may change from run to run.

use crate::library::RawTensor;
use crate::names::Layer;
use crate::node::Node;
use crate::operands::{is_cache, is_copy, weight_name};
use hashbrown::HashMap;

#[derive(Clone, Default)]
pub struct Facts {
    pub layer: Layer,
    /// The place in the graph of the node whose weight or cache gave it that layer. `None` if it has no layer.
    layer_from: Option<usize>,
    /// Whether its sizes may differ between runs of one token, as those that follow the cache's length do.
    pub may_grow: bool,
}

/// The facts of the nodes of a graph so far.
#[derive(Default)]
pub struct Lineage {
    known: HashMap<RawTensor, Facts>,
    previous: Option<RawTensor>,
}

fn has_one_row(node: Node<'_>) -> bool {
    node.sizes()[1..] == [1, 1, 1]
}

/// Whether a source is an input of the graph that has more than one token needs, as a mask or an encoder's result has.
fn is_long_input(source: Node<'_>) -> bool {
    let is_input = source.viewed().is_leaf() && weight_name(source).is_none() && !is_copy(source);
    let is_of_one_token = has_one_row(source) && (source.type_name() != "i32" || source.sizes()[0] == 1);
    is_input && !is_of_one_token
}

impl Lineage {
    /// Call it for each node that is computed, in their order. A normalisation is in the layer of `scaling`, the next
    /// node, which has its weight.
    pub fn add(&mut self, node: Node<'_>, scaling: Option<Node<'_>>, place: usize) -> Facts {
        let mut producers = Vec::from_iter(node.sources().filter_map(|source| self.known.get(&source.viewed().raw)));
        let is_from_inputs_alone = producers.is_empty();
        let has_growing_producer = producers.iter().any(|facts| facts.may_grow);
        if node.sources().any(|source| is_copy(source) && weight_name(source).is_none()) {
            // A copy does not say which node it is of, and the one before is the best guess.
            producers.extend(self.previous.and_then(|previous| self.known.get(&previous)));
        }
        // Of a residual sum's two sources, the one that has been through a weight last is in the later layer.
        let latest = producers.into_iter().max_by_key(|facts| facts.layer_from).cloned().unwrap_or_default();
        let weight = scaling.unwrap_or(node).sources().find_map(weight_name);
        let cache = node.sources().find(|&source| is_cache(source));

        let of_weight = weight.and_then(|weight| Layer::of_weight(node.op(), weight, &latest.layer));
        let of_cache = cache.filter(|_| latest.layer_from.is_none()).and_then(|it| Layer::of_cache(it.viewed().name()));
        let (layer, layer_from) = match of_weight.or(of_cache) {
            // Such a node may serve a later block too, as T5's position bias does, so it yields to any other source.
            Some(own) if is_from_inputs_alone => (own, Some(0)),
            Some(own) => (own, Some(place)),
            None => (latest.layer.without_matrix(), latest.layer_from),
        };
        // One row that has been through a weight has the model's own sizes again.
        let has_models_sizes = weight.is_some() && has_one_row(node);
        let follows_sources = has_growing_producer || is_from_inputs_alone;
        let may_grow = cache.is_some() || node.sources().any(is_long_input) || follows_sources && !has_models_sizes;

        let facts = Facts { layer, layer_from, may_grow };
        self.known.insert(node.raw, facts.clone());
        self.previous = Some(node.raw);
        facts
    }
}
