//! The tensors that executors show to collectors.

use crate::abi::*;
use crate::ffi::array;
use std::fmt;
use std::marker::PhantomData;

/// An element type, in DLPack's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DType {
    /// 0 int, 1 uint, 2 float, 3 opaque, 4 bfloat, 5 complex, 6 bool.
    pub code: u8,
    /// Bits in one lane.
    pub bits: u8,
    /// Lanes in one element.
    pub lanes: u16,
}

impl DType {
    /// `float32`.
    pub const F32: Self = Self::new(2, 32);

    /// A type of one lane.
    pub const fn new(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FAMILIES: [&str; 6] = ["int", "uint", "float", "opaque", "bfloat", "complex"];
        match (self.code, FAMILIES.get(usize::from(self.code))) {
            (3, _) => write!(f, "opaque"),
            (6, _) => write!(f, "bool"),
            (_, Some(family)) => write!(f, "{family}{}", self.bits),
            (code, None) => write!(f, "type{code}_{}", self.bits),
        }?;
        if self.lanes > 1 { write!(f, "x{}", self.lanes) } else { Ok(()) }
    }
}

/// What a call does with a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Role {
    /// The executor cannot tell. Seen at start and at stop.
    Unknown = OPMETER_ROLE_UNKNOWN,
    /// Seen at start.
    Input = OPMETER_ROLE_INPUT,
    /// Seen at stop.
    Output = OPMETER_ROLE_OUTPUT,
}

/// A read-only view of a tensor.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Tensor<'a>(OpmeterTensor, PhantomData<&'a [u8]>);

impl<'a> Tensor<'a> {
    /// A tensor whose contents are not shown.
    #[inline]
    pub fn new(role: Role, dtype: DType, shape: &'a [i64]) -> Self {
        let raw = OpmeterTensor {
            size: size_of::<OpmeterTensor>() as u64,
            shape: shape.as_ptr(),
            data: std::ptr::null(),
            rank: shape.len() as u32,
            role: role as u32,
            code: dtype.code,
            bits: dtype.bits,
            lanes: dtype.lanes,
            reserved: 0,
        };
        Self(raw, PhantomData)
    }

    /// Shows its elements, in row-major order. Data that is too short is left out.
    #[must_use]
    pub fn with_data(mut self, data: &'a [u8]) -> Self {
        if data.len() as u64 >= self.byte_len() {
            self.0.data = data.as_ptr().cast();
        }
        self
    }

    /// Reads a C record of any version. `None` when it is null or too short.
    ///
    /// # Safety
    /// `raw` is null or a true record, and what it points to lasts for `'a`.
    #[doc(hidden)]
    pub unsafe fn from_raw(raw: *const OpmeterTensor) -> Option<Self> {
        // SAFETY: the caller's promise.
        let mut raw = unsafe { crate::ffi::sized(raw, 40) }?;
        if raw.shape.is_null() {
            (raw.shape, raw.rank) = (std::ptr::dangling(), 0);
        }
        Some(Self(raw, PhantomData))
    }

    /// What the call does with it.
    pub fn role(&self) -> Role {
        match self.0.role {
            OPMETER_ROLE_INPUT => Role::Input,
            OPMETER_ROLE_OUTPUT => Role::Output,
            _ => Role::Unknown,
        }
    }

    /// Its element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        DType { code: self.0.code, bits: self.0.bits, lanes: self.0.lanes }
    }

    /// Its dimensions.
    #[inline]
    pub fn shape(&self) -> &'a [i64] {
        // SAFETY: the shape is borrowed for `'a`, and both constructors see to it that it is not null.
        unsafe { std::slice::from_raw_parts(self.0.shape, self.0.rank as usize) }
    }

    /// The size of its elements, in bytes.
    pub fn byte_len(&self) -> u64 {
        let element = u64::from(self.0.bits) * u64::from(self.0.lanes);
        self.shape().iter().fold(element, |bits, &n| bits.saturating_mul(n.max(0) as u64)).div_ceil(8)
    }

    /// Its elements, where the executor shows them.
    pub fn data(&self) -> Option<&'a [u8]> {
        // SAFETY: data that is not null holds `byte_len` bytes, borrowed for `'a`.
        (!self.0.data.is_null()).then(|| unsafe { array(self.0.data.cast(), self.byte_len() as usize) })
    }
}

/// As in a row's shapes: `float32[1, 64]`.
impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.shape())
    }
}
