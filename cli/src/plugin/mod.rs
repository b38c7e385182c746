//! `opmeter plugin new` and `opmeter plugin check`.

mod check;
mod new;
mod suite;

pub use check::{check, check_one};
pub use new::new;
