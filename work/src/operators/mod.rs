//! The work of one call, from its operator and the types of its tensors. `docs/explain.md` lists the formulas.

mod onnx;
mod operands;
mod rules;
mod torch;
mod tvm;

pub use onnx::{Attributes, onnx_work};
pub use operands::{Operands, elements, product_kind};
pub use rules::Rule;
pub use torch::{Formula, Handed, Options, TorchOperator};
pub use tvm::tvm_work;
