//! What the calls of one row produced, and which weights they used.

use crate::report::{Number, Tensors};
use crate::site::{ShapeRange, TensorType};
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

/// The tensors of one call beside its inputs. Unlike the inputs, they do not choose its row.
#[derive(Clone, PartialEq)]
pub struct CallTensors {
    /// What it produced.
    pub outputs: TensorList,
    /// The model's constants that it used.
    pub weights: TensorList,
}

/// The outputs and weights of a row's calls, summed.
#[derive(Clone)]
pub struct TensorSums {
    /// Its shapes hold those of all the calls. It is shared with the executor until two calls differ.
    bounds: Arc<CallTensors>,
    calls: u64,
    output_bytes: Option<u128>,
    weight_bytes: Option<u128>,
}

impl TensorSums {
    pub fn of_call(tensors: Arc<CallTensors>) -> Self {
        let (output_bytes, weight_bytes) =
            (tensors.outputs.bytes.map(u128::from), tensors.weights.bytes.map(u128::from));
        Self { bounds: tensors, calls: 1, output_bytes, weight_bytes }
    }

    /// Adds these calls to a sum that may be empty.
    pub fn add_to(self, sums: &mut Option<Self>) {
        let Some(sums) = sums else {
            *sums = Some(self);
            return;
        };
        if !Arc::ptr_eq(&sums.bounds, &self.bounds) && sums.bounds != self.bounds {
            let bounds = Arc::make_mut(&mut sums.bounds);
            bounds.outputs.widen(&self.bounds.outputs);
            bounds.weights.widen(&self.bounds.weights);
        }
        sums.calls += self.calls;
        sums.output_bytes = sums.output_bytes.zip(self.output_bytes).map(|(a, b)| a + b);
        sums.weight_bytes = sums.weight_bytes.zip(self.weight_bytes).map(|(a, b)| a + b);
    }

    pub fn outputs(&self) -> Tensors {
        self.reported(&self.bounds.outputs, self.output_bytes)
    }

    pub fn weights(&self) -> Tensors {
        self.reported(&self.bounds.weights, self.weight_bytes)
    }

    fn reported(&self, list: &TensorList, bytes: Option<u128>) -> Tensors {
        Tensors {
            shapes: list.shapes.as_ref().map(ShapeRange::to_string).unwrap_or_default(),
            bytes: bytes.map(|bytes| Number::whole_if_possible(bytes as f64 / self.calls as f64)),
        }
    }
}
