//! Tensor types, from the two ways in which ONNX Runtime gives them: as an event's text, and as a graph's numbers.

use opmeter_core::TensorType;
use std::collections::BTreeMap;

/// The name and the bits of each element type, by its number in `onnx.proto`. The names are those of ONNX Runtime's
/// events, except that `float` and `double` are spelt as under the other executors. Zero bits is no fixed size.
const ELEMENTS: [(&str, u64); 27] = [
    ("undefined", 0),
    ("float32", 32),
    ("uint8", 8),
    ("int8", 8),
    ("uint16", 16),
    ("int16", 16),
    ("int32", 32),
    ("int64", 64),
    ("string", 0),
    ("bool", 8),
    ("float16", 16),
    ("float64", 64),
    ("uint32", 32),
    ("uint64", 64),
    ("complex64", 64),
    ("complex128", 128),
    ("bfloat16", 16),
    ("Float8E4M3FN", 8),
    ("Float8E4M3FNUZ", 8),
    ("Float8E5M2", 8),
    ("Float8E5M2FNUZ", 8),
    ("UInt4x2", 4),
    ("Int4x2", 4),
    ("Float4E2M1x2", 4),
    ("Float8E8M0", 8),
    ("UInt2x4", 2),
    ("Int2x4", 2),
];

/// Reads a list of tensors as an event has it: `[{"float":[1,64]},{"int64":[]}]`.
pub fn types_in(text: &str) -> Option<Vec<TensorType>> {
    let tensors: Vec<BTreeMap<String, Vec<i64>>> = serde_json::from_str(text).ok()?;
    Some(tensors.into_iter().flatten().map(|(element, shape)| named_type(&element, shape)).collect())
}

pub fn numbered_type(element: usize, shape: Vec<i64>) -> TensorType {
    named_type(ELEMENTS.get(element).unwrap_or(&ELEMENTS[0]).0, shape)
}

fn named_type(element: &str, shape: Vec<i64>) -> TensorType {
    let element = match element {
        "float" => "float32",
        "double" => "float64",
        other => other,
    };
    let element_bits = ELEMENTS.iter().find(|&&(name, bits)| name == element && bits > 0).map(|&(_, bits)| bits);
    let bits = element_bits
        .and_then(|bits| shape.iter().try_fold(bits, |bits, &size| bits.checked_mul(size.try_into().ok()?)));
    TensorType { element: element.into(), shape, bytes: bits.map(|bits| bits.div_ceil(8)) }
}
