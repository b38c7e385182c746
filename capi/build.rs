//! Keeps the library loaded once it is: threads hold its thread-locals, and TVM holds its functions.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
