//! The loops that are timed, in the widest vectors that this processor has.
//!
//! They are in assembly so that they are the same in every build. From intrinsics, a debug build of a user's program
//! would measure a hundredth of the peak, and store that.

#[cfg(target_arch = "aarch64")]
mod arm;
mod table;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
pub use arm::widest;
pub use table::{LINE, Loops};
#[cfg(target_arch = "x86_64")]
pub use x86::widest;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn widest() -> Option<Loops> {
    None
}
