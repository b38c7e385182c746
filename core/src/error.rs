//! The one error type.

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A config file, an option or an argument is wrong.
    Config,
    /// A metric is unknown, or is unavailable under `strict`.
    Metric,
    /// A plugin cannot be loaded or created.
    Plugin,
    /// Hooks were called out of order.
    Hook,
    /// A model or its input cannot be loaded or run.
    Model,
    /// A report cannot be read, merged or compared.
    Report,
    /// A file cannot be written.
    Io,
}

/// What failed, on which input, and what to do next.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
// Boxed, so that the result of a hook fits in a register.
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
}

/// A result with opmeter's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[doc(hidden)]
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into() }))
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

/// Returns an [`Error`] of this kind, with a formatted message.
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)*)))
    };
}

/// ``"; did you mean `x`?"`` with the nearest of `known`, or nothing when none is near.
pub fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let wrong = wrong.to_lowercase();
    let score = |name: &str| strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase());
    let mut near: Vec<_> = known.into_iter().map(|name| (score(name), name)).filter(|near| near.0 >= 0.55).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup();
    let best = near.first().map_or(0.0, |near| near.0);
    let names: Vec<_> =
        near.iter().take(3).filter(|near| near.0 > best - 0.1).map(|near| format!("`{}`", near.1)).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}
