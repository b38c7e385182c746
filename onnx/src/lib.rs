//! The inputs and the layers of an ONNX model, under any executor. Not a public interface.
//!
//! `graph` reads what the file declares. `sizes` chooses each input's shape, with `conventions` for what exporters
//! leave open and `expression` for dimensions such as `past + seq`. `inputs` then reads or makes the values.
//!
//! `layers` reads a node's path from what its exporter wrote, and `structure` finds the node behind a fused one.

mod array;
mod attribute;
mod conventions;
mod expression;
mod graph;
mod inputs;
mod layers;
mod memory;
mod proto;
mod sizes;
mod structure;

pub use array::{Array, Element};
pub use attribute::{AttributeValue, MOST_ATTRIBUTE_BYTES};
pub use graph::{Declared, Dim, Graph};
pub use inputs::{Choices, Input, Inputs};
pub use layers::layer_in_path;
pub use memory::fits_in_memory;
pub use structure::{Described, Structure, is_product};
