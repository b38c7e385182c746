//! How much work an operator does, and how fast this machine could do it. Not a public interface.
//!
//! `operators` has the formulas that adapters use. `peaks` measures the machine, and `roof` holds one against the other.

mod operators;
mod peaks;
mod roof;

pub use operators::{Attributes, Operands, Rule, elements, ggml, onnx_work, product_kind, torch, tvm_work};
pub use peaks::{Cache, Measuring, NoPeaks, caches_of, peaks};
pub use roof::{MOST_OF_ROOF, add_roofs};
