//! The seam: all that is asked of the kernel. Unit tests put a model of a machine in its place.

#[cfg(not(test))]
pub use crate::linux::Kernel;
#[cfg(test)]
pub use crate::tests::Fake as Kernel;
