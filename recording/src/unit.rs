//! Telling models apart across processes.
//!
//! A *unit* is a session or a VM, together with those of the same model in this and other processes. Many files are
//! called `model.onnx`, so in a recorded process each model's name ends in a suffix that says which unit it is of.
//! Gathering takes that off again.

use opmeter_core::MODEL_SUFFIX_SEPARATOR as SEPARATOR;

/// Which unit a model is of.
#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct Unit {
    /// In the adapter's words, such as a file's path with the session's options.
    pub description: String,
    /// Counts the units of this description, where a script gets a report for each.
    pub copy: u64,
}

impl Unit {
    /// `made_at` orders units by when they were first made.
    pub fn suffix(&self, made_at: u64) -> String {
        let description = self.description.replace(SEPARATOR, " ");
        format!("{SEPARATOR}{description}{SEPARATOR}{}{SEPARATOR}{made_at}", self.copy)
    }
}

/// A model's name in a recorded process, taken apart.
pub struct Labelled<'a> {
    pub name: &'a str,
    pub unit: Unit,
    pub made_at: u64,
}

impl<'a> Labelled<'a> {
    /// A name with no suffix, such as that of the runs past the limit on models, comes last.
    pub fn of(model: &'a str) -> Self {
        let with_suffix = || {
            let mut fields = model.rsplitn(4, SEPARATOR);
            let (made_at, copy) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            let unit = Unit { description: fields.next()?.into(), copy };
            Some(Self { name: fields.next()?, unit, made_at })
        };
        with_suffix().unwrap_or(Self { name: model, unit: Unit::default(), made_at: u64::MAX })
    }
}

/// What the model at this place among its namesakes is called: `NAME`, `NAME #2` and so on.
pub fn numbered(name: &str, place: usize) -> String {
    if place == 0 { name.into() } else { format!("{name} #{}", place + 1) }
}
