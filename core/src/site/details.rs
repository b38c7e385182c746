//! What an executor says about a single call: its inputs, outputs, weights, layer and work.

use super::shapes::{ShapeRange, TensorType};
use crate::work::Work;
use opmeter_sdk::host::OwnedNode;
use std::sync::Arc;

/// Some tensors of one call.
#[derive(Clone, PartialEq)]
pub struct TensorList {
    /// `None` where the shapes are not known, or are those of several calls that differ in more than size.
    pub(crate) shapes: Option<ShapeRange>,
    pub(crate) bytes: Option<u64>,
}

impl TensorList {
    /// For tensors that a call has, but that its executor does not describe.
    pub const UNKNOWN: Self = Self { shapes: None, bytes: None };

    /// Tensors of these types, which take `bytes` together, if that is known.
    pub fn new(types: &[TensorType], bytes: Option<u64>) -> Self {
        Self { shapes: Some(ShapeRange::of(types)), bytes }
    }

    /// Tensors of which only the size is known.
    pub fn of_size(bytes: u64) -> Self {
        Self { shapes: None, bytes: Some(bytes) }
    }

    pub(crate) fn widen(&mut self, other: &Self) {
        self.shapes = self.shapes.take().zip(other.shapes.as_ref()).and_then(|(own, other)| own.joined(other));
    }
}

/// What is known of one call beside its site and shapes. Unlike those, it does not choose its row.
#[derive(Clone, Default, PartialEq)]
pub struct CallDetails {
    /// What it was given, where its site's shapes leave some sizes open.
    pub inputs: Option<TensorList>,
    /// What it produced.
    pub outputs: Option<TensorList>,
    /// The model's constants that it used.
    pub weights: Option<TensorList>,
    /// Its path in the model's structure. Two models can have one site in different layers.
    pub layer: Vec<String>,
    /// Its layer and attributes, as collectors are shown them.
    pub node: Option<Arc<OwnedNode>>,
    /// What it had to do.
    pub work: Work,
}

impl CallDetails {
    pub(crate) fn of_work(work: Work) -> Self {
        Self { work, ..Self::default() }
    }
}

/// Shortens a layer's path to that of the innermost layer which holds `other` too.
pub fn common_layer(layer: &mut Vec<String>, other: &[String]) {
    layer.truncate(layer.iter().zip(other).take_while(|(own, other)| own == other).count());
}
