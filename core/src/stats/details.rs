//! The details of single calls, summed for their row.

use crate::report::{Number, Tensors};
use crate::site::{CallDetails, ShapeRange, TensorList, common_layer};
use crate::work::WorkSums;
use std::sync::Arc;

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
            for pair in [
                (&mut bounds.inputs, &self.bounds.inputs),
                (&mut bounds.outputs, &self.bounds.outputs),
                (&mut bounds.weights, &self.bounds.weights),
            ] {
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

    pub fn input_range(&self) -> Option<&ShapeRange> {
        self.bounds.inputs.as_ref()?.shapes.as_ref()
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
