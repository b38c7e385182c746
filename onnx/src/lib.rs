//! The inputs of an ONNX model, for `opmeter run` under any executor. Not a public interface.
//!
//! `graph` reads what the file declares. `sizes` chooses each input's shape, with `conventions` for what exporters
//! leave open and `expression` for dimensions such as `past + seq`. `inputs` then reads or makes the values.

mod array;
mod conventions;
mod expression;
mod graph;
mod inputs;
mod memory;
mod proto;
mod sizes;

pub use array::{Array, Element};
pub use graph::{Declared, Dim, Graph};
pub use inputs::{Choices, Input, Inputs};
pub use memory::fits_in_memory;
