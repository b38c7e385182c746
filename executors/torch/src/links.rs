//! Which layer made each node of autograd's graph, so that a backward pass can put its calls there.
//!
//! A thread numbers its nodes in order. So it is enough to note the next number whenever the thread changes its layer,
//! and no operator pays for this.

use crate::layers::Layer;
use crate::layout::NodeId;
use std::collections::{BTreeMap, VecDeque};

/// A module's call adds up to two spans. Nodes older than this many lose their layer.
const MOST_SPANS: usize = 65_536;

/// Nodes that one thread made one after another, in one layer.
struct Span {
    /// The number after that of the last.
    end: u64,
    layer: &'static Layer,
}

#[derive(Default)]
pub struct Links {
    /// By their first node.
    spans: BTreeMap<NodeId, Span>,
    oldest_first: VecDeque<NodeId>,
}

impl Links {
    pub fn add(&mut self, first: NodeId, end: u64, layer: &'static Layer) {
        if self.oldest_first.len() == MOST_SPANS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.spans.remove(&oldest);
        }
        self.oldest_first.push_back(first);
        self.spans.insert(first, Span { end, layer });
    }

    pub fn layer_of(&self, node: NodeId) -> Option<&'static Layer> {
        let (first, span) = self.spans.range(..=node).next_back()?;
        (first.thread == node.thread && node.number < span.end).then_some(span.layer)
    }
}
