//! Tensors in memory, and reading one from a .npy file.

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use std::fmt;
use std::io::{BufReader, Read};
use std::path::Path;

/// The type of a tensor's elements, with its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names are ONNX's")]
pub enum Element {
    Float(usize),
    BFloat16,
    Int(usize),
    Uint(usize),
    Bool,
    /// Each is kept as one byte, which is its one character.
    String,
}

impl Element {
    /// By its number in `TensorProto.DataType`.
    pub fn of_onnx(number: i32) -> Option<Self> {
        Some(match number {
            1 => Self::Float(4),
            2 => Self::Uint(1),
            3 => Self::Int(1),
            4 => Self::Uint(2),
            5 => Self::Int(2),
            6 => Self::Int(4),
            7 => Self::Int(8),
            8 => Self::String,
            9 => Self::Bool,
            10 => Self::Float(2),
            11 => Self::Float(8),
            12 => Self::Uint(4),
            13 => Self::Uint(8),
            16 => Self::BFloat16,
            _ => return None,
        })
    }

    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Float(size) | Self::Int(size) | Self::Uint(size) => size,
            Self::BFloat16 => 2,
            Self::Bool | Self::String => 1,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Float(_) | Self::BFloat16)
    }

    /// Appends a number as this type.
    pub(crate) fn write(self, number: f64, bytes: &mut Vec<u8>) {
        match self {
            Self::Float(2) => bytes.extend(half::f16::from_f64(number).to_le_bytes()),
            Self::Float(4) => bytes.extend((number as f32).to_le_bytes()),
            Self::Float(_) => bytes.extend(number.to_le_bytes()),
            Self::BFloat16 => bytes.extend(half::bf16::from_f64(number).to_le_bytes()),
            Self::Int(size) | Self::Uint(size) => bytes.extend(&(number as i64).to_le_bytes()[..size]),
            Self::Bool => bytes.push(u8::from(number != 0.0)),
            Self::String => bytes.push(b'0' + number as u8 % 10),
        }
    }
}

/// As numpy names it.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(size) => write!(f, "float{}", 8 * size),
            Self::Int(size) => write!(f, "int{}", 8 * size),
            Self::Uint(size) => write!(f, "uint{}", 8 * size),
            Self::BFloat16 => f.write_str("bfloat16"),
            Self::Bool => f.write_str("bool"),
            Self::String => f.write_str("string"),
        }
    }
}

/// A tensor.
#[allow(missing_docs, reason = "the names say it all")]
pub struct Array {
    pub element: Element,
    pub shape: Vec<usize>,
    /// Little-endian, in row-major order.
    pub bytes: Vec<u8>,
}

impl Array {
    pub(crate) fn read_npy(path: &Path) -> Result<Self> {
        Self::read(path).with_context(|| format!("cannot read {} as .npy", path.display()))
    }

    fn read(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path)?;
        let file_size = file.metadata()?.len();
        let mut file = BufReader::new(file);
        let header = NpyHeader::from_reader(&mut file)?;
        let DType::Plain(dtype) = header.dtype() else { bail!("it holds records, not numbers") };
        let element = match (dtype.type_char(), dtype.size_field() as usize) {
            (TypeChar::Float, size @ (2 | 4 | 8)) => Element::Float(size),
            (TypeChar::Int, size) => Element::Int(size),
            (TypeChar::Uint, size) => Element::Uint(size),
            (TypeChar::Bool, _) => Element::Bool,
            _ => bail!("its type `{dtype}` is not supported"),
        };
        let length = header.shape().iter().fold(element.size() as u64, |bytes, &size| bytes.saturating_mul(size));
        ensure!(length <= file_size, "it is truncated: its shape {:?} needs {length} bytes", header.shape());
        let mut bytes = vec![0; length as usize];
        file.read_exact(&mut bytes).context("it is truncated")?;
        if dtype.endianness() == Endianness::Big {
            for number in bytes.chunks_exact_mut(element.size()) {
                number.reverse();
            }
        }
        let array = Self { element, shape: header.shape().iter().map(|&size| size as usize).collect(), bytes };
        Ok(if header.order() == Order::Fortran { array.into_row_major() } else { array })
    }

    /// For bytes in which the first index varies fastest.
    fn into_row_major(self) -> Self {
        let size = self.element.size();
        let mut bytes = Vec::with_capacity(self.bytes.len());
        for place in 0..self.bytes.len() / size {
            let (mut rest, mut source) = (place, 0);
            for &length in self.shape.iter().rev() {
                source = source * length + rest % length;
                rest /= length;
            }
            bytes.extend(&self.bytes[source * size..][..size]);
        }
        Self { bytes, ..self }
    }
}
