//! The work of one call, from its operator and the types of its tensors. `docs/explain.md` lists the formulas.

pub mod ggml;
mod onnx;
mod operands;
mod rules;
pub mod torch;
mod tvm;

pub use onnx::{Attributes, onnx_work};
pub use operands::{Operands, elements, product_kind};
pub use rules::Rule;
pub use tvm::tvm_work;
