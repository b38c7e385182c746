//! The types and shapes of a call's tensors: as data, as a row's text, and as ranges.

use crate::report::OTHER_SHAPES;
use opmeter_sdk::Tensor;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

/// The type and shape of one tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorType {
    /// The name of its element type, such as `float32` or `q4_K`.
    pub element: String,
    /// Its dimensions.
    pub shape: Vec<i64>,
    /// Its size, where that is known. It is given apart, because a block-quantised element has no whole number of bits.
    pub bytes: Option<u64>,
}

impl From<&Tensor<'_>> for TensorType {
    fn from(tensor: &Tensor<'_>) -> Self {
        let bytes = (tensor.dtype().bits > 0).then(|| tensor.byte_len());
        Self { element: tensor.dtype().to_string(), shape: tensor.shape().into(), bytes }
    }
}

/// What a site was called with.
pub enum Shapes {
    /// Tensors of these types, which may be none.
    Tensors {
        /// In the order of the call's arguments.
        types: Vec<TensorType>,
        /// As a row shows them: `float32[1, 64], float32[64, 64]`.
        text: String,
    },
    /// A description in the executor's own words.
    Text(String),
    /// Whatever came after the limit on shapes was reached.
    Overflow(OverflowBounds),
}

impl Shapes {
    /// Renders the types as text, once.
    pub fn of(types: Vec<TensorType>) -> Self {
        let texts: Vec<_> = types.iter().map(|tensor| format!("{}{:?}", tensor.element, tensor.shape)).collect();
        Self::Tensors { types, text: texts.join(", ") }
    }

    /// The types of these tensors.
    pub fn of_tensors(tensors: &[Tensor<'_>]) -> Self {
        Self::of(tensors.iter().map(TensorType::from).collect())
    }

    /// Reads text that is in the form of a row's shapes, and keeps any other text as it is.
    pub fn from_text(text: &str) -> Self {
        let tensors = ShapeRange::parse(text).map_or(Vec::new(), |range| range.0);
        let least = |tensor: TensorRange| TensorType {
            element: tensor.element,
            shape: tensor.dims.iter().map(|dim| *dim.start()).collect(),
            bytes: None,
        };
        let shapes = Self::of(tensors.into_iter().map(least).collect());
        if shapes.text() == text { shapes } else { Self::Text(text.into()) }
    }

    /// As a row shows them.
    pub fn text(&self) -> &str {
        match self {
            Self::Tensors { text, .. } | Self::Text(text) => text,
            Self::Overflow(_) => OTHER_SHAPES,
        }
    }

    fn range(&self) -> Option<ShapeRange> {
        ShapeRange::parse(self.text())
    }
}

/// Shapes that differ only in size, as in `float32[1, 17..512, 64]`.
///
/// ```
/// use opmeter_core::ShapeRange;
///
/// let mut range = ShapeRange::parse("float32[1, 17]").unwrap();
/// range.widen(&ShapeRange::parse("float32[1, 512]").unwrap());
/// assert_eq!(range.to_string(), "float32[1, 17..512]");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShapeRange(Vec<TensorRange>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct TensorRange {
    element: String,
    dims: Vec<RangeInclusive<i64>>,
}

impl ShapeRange {
    /// The range that holds these shapes alone.
    pub(crate) fn of(types: &[TensorType]) -> Self {
        let exactly = |tensor: &TensorType| TensorRange {
            element: tensor.element.clone(),
            dims: tensor.shape.iter().map(|&size| size..=size).collect(),
        };
        Self(types.iter().map(exactly).collect())
    }

    /// The range that holds both. `None` if they differ in more than size.
    pub fn joined(mut self, other: &Self) -> Option<Self> {
        let is_alike = |(a, b): (&TensorRange, &TensorRange)| a.element == b.element && a.dims.len() == b.dims.len();
        if self.0.len() != other.0.len() || !self.0.iter().zip(&other.0).all(is_alike) {
            return None;
        }
        self.widen(other);
        Some(self)
    }

    /// Reads a row's shapes or shape range. `None` for any other text, and for none.
    pub fn parse(text: &str) -> Option<Self> {
        let mut tensors = Vec::new();
        for tensor in text.strip_suffix(']')?.split("], ") {
            let (element, listed) = tensor.split_once('[')?;
            let mut dims = Vec::new();
            for dim in listed.split_terminator(", ") {
                let (least, most) = dim.split_once("..").unwrap_or((dim, dim));
                dims.push(least.parse().ok()?..=most.parse().ok()?);
            }
            tensors.push(TensorRange { element: element.into(), dims });
        }
        Some(Self(tensors))
    }

    /// The same element types and ranks with every size zero. Ranges that can be joined have the same outline.
    #[must_use]
    pub fn outline(&self) -> Self {
        let mut outline = self.clone();
        for dim in outline.dims_mut() {
            *dim = 0..=0;
        }
        outline
    }

    /// Grows to hold `other`, which must have the same outline.
    pub fn widen(&mut self, other: &Self) {
        for (dim, other) in self.dims_mut().zip(other.dims()) {
            *dim = *dim.start().min(other.start())..=*dim.end().max(other.end());
        }
    }

    fn dims(&self) -> impl Iterator<Item = &RangeInclusive<i64>> {
        self.0.iter().flat_map(|tensor| &tensor.dims)
    }

    fn dims_mut(&mut self) -> impl Iterator<Item = &mut RangeInclusive<i64>> {
        self.0.iter_mut().flat_map(|tensor| &mut tensor.dims)
    }
}

impl fmt::Display for ShapeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dim_text = |dim: &RangeInclusive<i64>| {
            if dim.start() == dim.end() { dim.start().to_string() } else { format!("{}..{}", dim.start(), dim.end()) }
        };
        let tensor_text = |tensor: &TensorRange| {
            format!("{}[{}]", tensor.element, tensor.dims.iter().map(dim_text).collect::<Vec<_>>().join(", "))
        };
        f.write_str(&self.0.iter().map(tensor_text).collect::<Vec<_>>().join(", "))
    }
}

/// The least and greatest size of each dimension in an overflow row. Hooks widen it with no lock and no allocation.
pub struct OverflowBounds {
    /// That of the first shapes that overflowed; `None` if they were free text.
    outline: Option<ShapeRange>,
    /// For each dimension of each tensor of the outline.
    dims: Vec<DimBounds>,
    /// Whether shapes with another outline came too, so that no one range describes the row.
    is_mixed: AtomicBool,
}

struct DimBounds {
    least: AtomicI64,
    most: AtomicI64,
}

impl OverflowBounds {
    pub(super) fn new(first: &Shapes) -> Self {
        let range = first.range();
        let bounds = |dim: &RangeInclusive<i64>| DimBounds { least: (*dim.start()).into(), most: (*dim.end()).into() };
        Self {
            dims: range.iter().flat_map(ShapeRange::dims).map(bounds).collect(),
            outline: range.map(|range| range.outline()),
            is_mixed: AtomicBool::new(false),
        }
    }

    pub(super) fn include(&self, shapes: &Shapes) {
        match shapes.range() {
            Some(range) if Some(range.outline()) == self.outline => {
                self.include_sizes(range.dims().map(|dim| *dim.start()))
            }
            _ => self.set_mixed(),
        }
    }

    /// Takes in the dimensions of all tensors of a call that has the outline of one that was included before.
    pub(super) fn include_sizes(&self, sizes: impl Iterator<Item = i64>) {
        for (bounds, size) in self.dims.iter().zip(sizes) {
            // Most sizes are inside the bounds, and a load is far cheaper than an atomic write.
            if size < bounds.least.load(Relaxed) {
                bounds.least.fetch_min(size, Relaxed);
            }
            if size > bounds.most.load(Relaxed) {
                bounds.most.fetch_max(size, Relaxed);
            }
        }
    }

    pub(super) fn set_mixed(&self) {
        self.is_mixed.store(true, Relaxed);
    }

    /// The range of all the shapes so far, if they differ only in size.
    pub(crate) fn range(&self) -> Option<ShapeRange> {
        let mut range = self.outline.clone().filter(|_| !self.is_mixed.load(Relaxed))?;
        for (dim, bounds) in range.dims_mut().zip(&self.dims) {
            *dim = bounds.least.load(Relaxed)..=bounds.most.load(Relaxed);
        }
        Some(range)
    }
}
