//! What an executor says about single calls, summed for their row: outputs, weights, layer and work.

use crate::report::{Number, Tensors};
use crate::site::{ShapeRange, TensorType};
use crate::work::{Work, WorkSums};
use opmeter_sdk::host::OwnedNode;
use std::sync::Arc;

/// Some tensors of one call.
#[derive(Clone, PartialEq)]
pub struct TensorList {
    /// `None` where the shapes are not known, or are those of several calls that differ in more than size.
    shapes: Option<ShapeRange>,
    bytes: Option<u64>,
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

    fn widen(&mut self, other: &Self) {
        self.shapes = self.shapes.take().zip(other.shapes.as_ref()).and_then(|(own, other)| own.joined(other));
    }
}

/// What is known of one call beside its site and inputs. Unlike those, it does not choose its row.
#[derive(Clone, PartialEq)]
pub struct CallDetails {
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
        Self { outputs: None, weights: None, layer: Vec::new(), node: None, work }
    }
}

/// Shortens a layer's path to that of the innermost layer which holds `other` too.
pub fn common_layer(layer: &mut Vec<String>, other: &[String]) {
    layer.truncate(layer.iter().zip(other).take_while(|(own, other)| own == other).count());
}

/// The details of a row's calls, summed.
#[derive(Clone)]
pub struct DetailSums {
    /// Its shapes hold those of all the calls. It is shared with the executor until two calls differ.
    bounds: Arc<CallDetails>,
    calls: u64,
    output_bytes: Option<u128>,
    weight_bytes: Option<u128>,
    pub work: WorkSums,
}

impl DetailSums {
    pub fn of_call(details: Arc<CallDetails>) -> Self {
        let [output_bytes, weight_bytes] =
            [&details.outputs, &details.weights].map(|list| list.as_ref()?.bytes.map(u128::from));
        Self { calls: 1, output_bytes, weight_bytes, work: WorkSums::of(&details.work, 1), bounds: details }
    }

    /// Adds these calls to a sum that may be empty.
    pub fn add_to(self, sums: &mut Option<Self>) {
        let Some(sums) = sums else {
            *sums = Some(self);
            return;
        };
        if !Arc::ptr_eq(&sums.bounds, &self.bounds) && sums.bounds != self.bounds {
            let bounds = Arc::make_mut(&mut sums.bounds);
            for pair in [(&mut bounds.outputs, &self.bounds.outputs), (&mut bounds.weights, &self.bounds.weights)] {
                if let (Some(own), Some(other)) = pair {
                    own.widen(other);
                }
            }
            common_layer(&mut bounds.layer, &self.bounds.layer);
        }
        sums.calls += self.calls;
        sums.work.add(&self.work);
        sums.output_bytes = sums.output_bytes.zip(self.output_bytes).map(|(a, b)| a + b);
        sums.weight_bytes = sums.weight_bytes.zip(self.weight_bytes).map(|(a, b)| a + b);
    }

    pub fn layer(&self) -> &[String] {
        &self.bounds.layer
    }

    pub fn outputs(&self) -> Option<Tensors> {
        Some(self.reported(self.bounds.outputs.as_ref()?, self.output_bytes))
    }

    pub fn weights(&self) -> Option<Tensors> {
        Some(self.reported(self.bounds.weights.as_ref()?, self.weight_bytes))
    }

    fn reported(&self, list: &TensorList, bytes: Option<u128>) -> Tensors {
        Tensors {
            shapes: list.shapes.as_ref().map(ShapeRange::to_string).unwrap_or_default(),
            bytes: bytes.map(|bytes| Number::whole_if_possible(bytes as f64 / self.calls as f64)),
        }
    }
}
