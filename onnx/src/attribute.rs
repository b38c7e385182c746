//! An attribute's value as text, so that collectors read the same under every executor.

use crate::proto;

/// A value that takes more bytes than this is data rather than a setting, and is left out.
pub const MOST_ATTRIBUTE_BYTES: usize = 1024;

/// The kinds of value that collectors are shown. Tensors, graphs and lists of text are left out.
pub enum AttributeValue {
    /// As in `-1`.
    Int(i64),
    /// As in `0.5`.
    Float(f32),
    /// As it is.
    Text(Vec<u8>),
    /// As in `[2, 2]`.
    Ints(Vec<i64>),
    /// As in `[1.0, 0.5]`.
    Floats(Vec<f32>),
}

impl AttributeValue {
    pub(crate) fn in_file(attribute: &proto::Attribute) -> Option<Self> {
        match attribute.kind {
            1 => Some(Self::Float(attribute.float)),
            2 => Some(Self::Int(attribute.int)),
            3 => Some(Self::Text(attribute.text.clone())),
            6 => Some(Self::Floats(attribute.floats.clone())),
            7 => Some(Self::Ints(attribute.ints.clone())),
            _ => None,
        }
    }

    /// `None` for one past [`MOST_ATTRIBUTE_BYTES`].
    pub fn text(&self) -> Option<String> {
        let fits = |bytes: usize| bytes <= MOST_ATTRIBUTE_BYTES;
        match self {
            Self::Int(number) => Some(number.to_string()),
            Self::Float(number) => Some(format!("{number:?}")),
            Self::Text(bytes) => fits(bytes.len()).then(|| String::from_utf8_lossy(bytes).into_owned()),
            Self::Ints(numbers) => fits(size_of_val(&numbers[..])).then(|| format!("{numbers:?}")),
            Self::Floats(numbers) => fits(size_of_val(&numbers[..])).then(|| format!("{numbers:?}")),
        }
    }
}
