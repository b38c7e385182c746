//! `libopmeter.so`. `opmeter.h` is generated from `host` and `function`; the other modules that export functions are for
//! opmeter's own front ends.

#![allow(clippy::missing_safety_doc, reason = "the header states the rules for pointers once, at its top")]

mod boundary;
mod entries;
mod function;
mod host;
mod python;
mod python_compare;
mod python_ort;
mod python_torch;
