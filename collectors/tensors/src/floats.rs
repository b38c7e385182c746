//! Counting NaNs and infinities by their bits.

use opmeter_sdk::Tensor;

/// The NaNs and the infinities in a tensor. `None` for floats that cannot be read.
pub fn count(tensor: &Tensor<'_>) -> Option<[u64; 2]> {
    let dtype = tensor.dtype();
    match (dtype.code, dtype.bits) {
        (0 | 1 | 3 | 6, _) => Some([0, 0]),
        (2, 16) => Some(scan::<2>(tensor.data()?, 0x7c00)),
        (4, 16) => Some(scan::<2>(tensor.data()?, 0x7f80)),
        (2, 32) | (5, 64) => Some(scan::<4>(tensor.data()?, f32::INFINITY.to_bits().into())),
        (2, 64) | (5, 128) => Some(scan::<8>(tensor.data()?, f64::INFINITY.to_bits())),
        _ => None,
    }
}

/// Without its sign, a NaN is any pattern above that of infinity.
fn scan<const BYTES: usize>(data: &[u8], infinity: u64) -> [u64; 2] {
    data.as_chunks::<BYTES>().0.iter().fold([0, 0], |[nans, infs], bytes| {
        let mut wide = [0; 8];
        wide[..BYTES].copy_from_slice(bytes);
        let magnitude = u64::from_le_bytes(wide) & (u64::MAX >> (65 - 8 * BYTES));
        [nans + u64::from(magnitude > infinity), infs + u64::from(magnitude == infinity)]
    })
}

#[test]
fn both_signs_count_in_each_width() {
    use opmeter_sdk::{DType, Role};
    let of = |dtype, data: &[u8]| count(&Tensor::new(Role::Output, dtype, &[4]).with_data(data));
    assert_eq!(
        of(DType::F32, [f32::NAN, -f32::NAN, f32::NEG_INFINITY, f32::MAX].map(f32::to_le_bytes).as_flattened()),
        Some([2, 1])
    );
    assert_eq!(
        of(DType::new(2, 64), [f64::NAN, -0.0, f64::INFINITY, f64::INFINITY].map(f64::to_le_bytes).as_flattened()),
        Some([1, 2])
    );
    assert_eq!(of(DType::new(2, 16), [0x7e00, 0xfc00, 0x7bff, 0].map(u16::to_le_bytes).as_flattened()), Some([1, 1]));
    assert_eq!(of(DType::F32, &[]), None);
}
