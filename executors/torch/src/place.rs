//! Where in a model a thread is.

use crate::attached::Attached;
use crate::layers::{Layer, Model, Weights};
use crate::layout::NodeId;
use opmeter_core::lock;
use std::sync::Arc;

#[derive(Default)]
pub struct Place {
    pub layer: Option<&'static Layer>,
    /// Whether the layer is in the model whose run this is.
    pub is_in_own_run: bool,
    /// Those of the model that the latest layer is in.
    pub weights: Arc<Weights>,
    weights_of: Option<&'static Model>,
    /// `None` in a run that the user marked.
    run_model: Option<&'static Model>,
    /// The number of the first node of autograd's graph that this thread made, or will make, in this layer.
    first_node: u64,
    /// That of the latest node which this thread ran.
    node_layer: Option<&'static Layer>,
}

impl Place {
    pub fn begin_run(&mut self, model: Option<&'static Model>) {
        (self.run_model, self.weights_of, self.node_layer) = (model, None, None);
    }

    /// For a thread that works for another's run.
    pub fn follow_run(&mut self, model: Option<&'static Model>) {
        (self.run_model, self.weights_of) = (model, None);
    }

    /// Returns the layer that it was in.
    pub fn enter(&mut self, attached: &Attached, layer: Option<&'static Layer>) -> Option<&'static Layer> {
        let torch = attached.found.torch;
        let next_node = (torch.next_node_number)();
        if let Some(left) = self.layer.filter(|_| next_node != self.first_node) {
            let first = NodeId { thread: (torch.thread_number)(), number: self.first_node };
            lock(&attached.links).add(first, next_node, left);
        }
        self.first_node = next_node;
        self.is_in_own_run = false;
        if let Some(&Layer { model, .. }) = layer {
            let run_model = self.run_model.unwrap_or_else(|| attached.marked_model.get_or_init(|| model));
            self.is_in_own_run = std::ptr::eq(model, run_model);
            if !self.weights_of.is_some_and(|known| std::ptr::eq(known, model)) {
                (self.weights, self.weights_of) = (model.weights(), Some(model));
            }
        }
        std::mem::replace(&mut self.layer, layer)
    }

    /// Enters the layer that made a node.
    pub fn enter_node(&mut self, attached: &Attached, node: NodeId) {
        // A node that adds up a parameter's gradient has no number, but runs right after the one that gave the gradient.
        if node.number != u64::MAX {
            self.node_layer = lock(&attached.links).layer_of(node);
        }
        self.enter(attached, self.node_layer);
    }
}
