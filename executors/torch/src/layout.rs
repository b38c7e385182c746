//! Reading the arguments in a record, and the tensors among them, straight from PyTorch's memory.
//!
//! PyTorch's own accessors are inline, or else throw and print for a tensor that has no plain shape. The offsets here
//! are used only once `trial` has found them to give the right answers for known operators.

use crate::library::Record;
use opmeter_core::executor::HOST_DEVICE;
use opmeter_sdk::DType;
use std::ptr::with_exposed_provenance;

pub const WORD: usize = size_of::<usize>();
/// The tags of a value that is `None`, and of one that is a tensor.
const NONE_TAG: u32 = 0;
pub const TENSOR_TAG: u32 = 1;
/// In a tensor, the address of its storage; and in a list, that of its first value, with that of its end next.
pub const CONTENTS: usize = 2 * WORD;
/// In a tensor, a pointer that is not null if its sizes are symbols.
const EXTRA_METADATA: usize = 4 * WORD;
/// In a storage.
pub const STORAGE_DATA: usize = 2 * WORD;
pub const STORAGE_BYTES: usize = 6 * WORD;
/// Up to this rank, a tensor holds its sizes and then its strides itself. Past it, it holds their address.
pub const MOST_INLINE_RANK: usize = 5;
/// From a tensor's rank.
pub const FIRST_ELEMENT: usize = (1 + 2 * MOST_INLINE_RANK) * WORD;
pub const ELEMENT_COUNT: usize = FIRST_ELEMENT + WORD;
pub const TYPE_AND_DEVICE: usize = ELEMENT_COUNT + WORD;

/// The most bytes that are copied of a tensor which repeats its elements, as an expanded one does.
const MOST_EXPANDED: usize = 256 << 20;

/// For a tensor that has no one shape, such as a nested one, and for elements with no code in DLPack.
const OPAQUE: DType = DType::new(3, 0);

/// By PyTorch's number for a type. A quantised type is shown as the integers that it stores.
const TYPES: [DType; 30] = {
    let (int, uint, float, bfloat, complex, boolean) = (0, 1, 2, 4, 5, 6);
    let mut types = [OPAQUE; 30];
    (types[0], types[1], types[2]) = (DType::new(uint, 8), DType::new(int, 8), DType::new(int, 16));
    (types[3], types[4]) = (DType::new(int, 32), DType::new(int, 64));
    (types[5], types[6], types[7]) = (DType::new(float, 16), DType::new(float, 32), DType::new(float, 64));
    (types[8], types[9], types[10]) = (DType::new(complex, 32), DType::new(complex, 64), DType::new(complex, 128));
    (types[11], types[15]) = (DType::new(boolean, 8), DType::new(bfloat, 16));
    (types[12], types[13], types[14]) = (types[1], types[0], types[3]);
    // DLPack's codes for float8_e5m2, float8_e4m3fn, float8_e5m2fnuz and float8_e4m3fnuz.
    (types[23], types[24]) = (DType::new(12, 8), DType::new(10, 8));
    (types[25], types[26]) = (DType::new(13, 8), DType::new(11, 8));
    (types[27], types[28], types[29]) = (DType::new(uint, 16), DType::new(uint, 32), DType::new(uint, 64));
    types
};

/// PyTorch's `c10::IValue`: one argument or result.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Value {
    /// A number, or the address of an object.
    pub payload: usize,
    pub tag: u32,
}

/// PyTorch's `c10::Device`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Device {
    kind: u8,
    /// Negative where the kind has only one.
    index: i8,
}

impl Device {
    pub const CPU: Self = Self { kind: 0, index: -1 };
    /// For a call whose tensors cannot be read.
    pub const UNKNOWN: Self = Self { kind: u8::MAX, index: -1 };

    pub fn is_cpu(self) -> bool {
        self.kind == Self::CPU.kind
    }

    /// As a row shows it.
    pub fn name(self) -> String {
        let kind = match self.kind {
            0 => return HOST_DEVICE.into(),
            u8::MAX => return "unknown".into(),
            1 => "cuda".into(),
            9 => "xla".into(),
            12 => "xpu".into(),
            13 => "mps".into(),
            14 => "meta".into(),
            other => format!("device{other}_"),
        };
        format!("{kind}{}", self.index.max(0))
    }
}

/// The fields at `TYPE_AND_DEVICE`.
#[derive(Clone, Copy)]
#[repr(C)]
struct TypeAndDevice {
    type_number: u16,
    device: Device,
    /// Zero for the undefined tensor, which stands for an optional one that is absent.
    has_device: u8,
}

/// Where this PyTorch keeps things, in bytes from the start of each object.
#[derive(Clone, Copy)]
pub struct Layout {
    /// In a record: the address of its inputs, and then their number. A node's own number comes just before.
    pub inputs: usize,
    /// In a record: the address of its outputs and that of their end. A node's thread comes three words on.
    pub outputs: usize,
    /// The tag of a value that is a list.
    pub list_tag: u32,
    /// In a tensor.
    pub rank: usize,
    /// The first word of a tensor of the plain class.
    pub plain_class: usize,
}

/// Which node of autograd's graph a record is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId {
    /// PyTorch's number for the thread that made it.
    pub thread: u64,
    /// Each thread numbers its nodes in order. One that adds up a leaf's gradient has the greatest number there is.
    pub number: u64,
}

/// One of PyTorch's tensors, while a callback runs.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    /// Tells it from other tensors.
    pub address: usize,
    pub dtype: DType,
    pub device: Device,
    pub shape: &'a [i64],
    /// In elements.
    pub strides: &'a [i64],
    /// The address of the storage that it shares with its views. Zero unless it is dense, with a plain shape.
    storage: usize,
    first_element: i64,
}

/// # Safety
/// There is a `T` at the address.
#[inline(always)]
unsafe fn at<T: Copy>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { *with_exposed_provenance::<T>(address) }
}

/// # Safety
/// There are so many of `T` at the address, and they last for `'a`.
#[inline(always)]
unsafe fn array<'a, T>(address: usize, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(with_exposed_provenance(address), length) } }
}

/// # Safety
/// There is a `std::vector` of values at the address, which lasts for `'a`.
#[inline(always)]
unsafe fn vector<'a>(address: usize) -> &'a [Value] {
    // SAFETY: a vector starts with the address of its first item and that of its end.
    unsafe {
        let [first, end] = at::<[usize; 2]>(address);
        array(first, (end - first) / size_of::<Value>())
    }
}

/// Each method needs a record that a running callback was given, or values from one, and a layout that `trial` gave.
#[allow(clippy::missing_safety_doc, reason = "the comment above holds for all")]
impl Layout {
    /// Only at the record's start.
    #[inline(always)]
    pub unsafe fn inputs<'a>(&self, record: Record) -> &'a [Value] {
        // SAFETY: the record holds an `ArrayRef` there, which is empty if it was given no inputs.
        unsafe { array(at(record.address() + self.inputs), at(record.address() + self.inputs + WORD)) }
    }

    /// Only at the record's end. There are none if the operator threw.
    #[inline(always)]
    pub unsafe fn outputs<'a>(&self, record: Record) -> &'a [Value] {
        // SAFETY: the record holds a vector there.
        unsafe { vector(record.address() + self.outputs) }
    }

    pub unsafe fn node(&self, record: Record) -> NodeId {
        let [thread, number] = [self.outputs + 3 * WORD, self.inputs - WORD];
        // SAFETY: both are words inside the record.
        unsafe { NodeId { thread: at(record.address() + thread), number: at(record.address() + number) } }
    }

    /// Empty unless the value is a list.
    #[inline(always)]
    pub unsafe fn items<'a>(&self, value: Value) -> &'a [Value] {
        // SAFETY: a list holds a vector there.
        if value.tag == self.list_tag { unsafe { vector(value.payload + CONTENTS) } } else { &[] }
    }

    /// Shows each tensor that is defined, with those in lists.
    #[inline(always)]
    pub unsafe fn for_each_tensor<'a>(&self, values: &'a [Value], mut show: impl FnMut(Seen<'a>)) {
        for value in values {
            let mut items = std::slice::from_ref(value);
            if value.tag != TENSOR_TAG {
                // SAFETY: the value is a record's.
                items = unsafe { self.items(*value) };
            }
            for item in items {
                // A list of optional tensors has `None`s too. Any other tag starts a list of no tensors.
                if item.tag != TENSOR_TAG && item.tag != NONE_TAG {
                    break;
                }
                if item.tag == TENSOR_TAG
                    // SAFETY: a value with that tag holds a tensor's address.
                    && let Some(tensor) = unsafe { self.tensor(item.payload) }
                {
                    show(tensor);
                }
            }
        }
    }

    /// `None` for the undefined tensor.
    #[inline(always)]
    pub unsafe fn tensor<'a>(&self, address: usize) -> Option<Seen<'a>> {
        let fields = address + self.rank;
        // SAFETY: every class of tensor starts with these fields, and holds as many sizes and strides as its rank.
        unsafe {
            let TypeAndDevice { type_number, device, has_device } = at(fields + TYPE_AND_DEVICE);
            if has_device == 0 {
                return None;
            }
            let rank: usize = at(fields);
            let (sizes, room) =
                if rank <= MOST_INLINE_RANK { (fields + WORD, MOST_INLINE_RANK) } else { (at(fields + WORD), rank) };
            let seen = Seen {
                address,
                dtype: TYPES.get(usize::from(type_number)).copied().unwrap_or(OPAQUE),
                device,
                shape: array(sizes, rank),
                strides: array(sizes + room * WORD, rank),
                storage: at(address + CONTENTS),
                first_element: at(fields + FIRST_ELEMENT),
            };
            // A tensor that keeps its sizes elsewhere leaves these as they start out, with a first size of zero.
            let is_special = || at::<usize>(address) != self.plain_class || at::<usize>(address + EXTRA_METADATA) != 0;
            if matches!(seen.shape, [0, ..]) && is_special() {
                return Some(Seen { dtype: OPAQUE, shape: &[], strides: &[], storage: 0, ..seen });
            }
            Some(seen)
        }
    }
}

impl Seen<'_> {
    /// Tells whether it is a view of a weight.
    pub fn storage(&self) -> usize {
        self.storage
    }

    fn element_bytes(&self) -> usize {
        usize::from(self.dtype.bits / 8)
    }

    /// The bytes that reading it takes, where an expanded dimension repeats the same ones. `None` unless it is dense.
    pub fn distinct_bytes(&self) -> Option<u64> {
        let mut bytes = self.element_bytes() as u64;
        if self.storage == 0 || bytes == 0 {
            return None;
        }
        for (&size, &stride) in self.shape.iter().zip(self.strides) {
            bytes = bytes.checked_mul(if stride == 0 { size.min(1) } else { size } as u64)?;
        }
        Some(bytes)
    }

    /// A copy of its elements in row-major order. `None` unless they are in the host's memory, and the copy fits.
    pub fn contents(&self) -> Option<Vec<u8>> {
        self.distinct_bytes().filter(|_| self.device.is_cpu())?;
        // SAFETY: a tensor keeps its storage, which says how many bytes it has. One that wraps other tensors has no data.
        let stored: &[u8] = unsafe {
            let data = Some(at::<usize>(self.storage + STORAGE_DATA)).filter(|&data| data != 0);
            data.map_or(&[], |data| array(data, at(self.storage + STORAGE_BYTES)))
        };
        let elements = self.shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size as usize))?;
        let bytes =
            elements.checked_mul(self.element_bytes()).filter(|&bytes| bytes <= stored.len().max(MOST_EXPANDED))?;
        let mut contents = Vec::new();
        contents.try_reserve_exact(bytes).ok()?;
        self.append_elements(stored, 0, self.first_element, &mut contents)?;
        Some(contents)
    }

    /// Appends the elements from dimension `dim` on, of the part that starts at the element `first` of the storage.
    fn append_elements(&self, stored: &[u8], dim: usize, first: i64, contents: &mut Vec<u8>) -> Option<()> {
        let (size, stride) = (self.shape.get(dim).copied().unwrap_or(1), self.strides.get(dim).copied().unwrap_or(1));
        if dim + 1 >= self.shape.len() && stride == 1 && size > 0 {
            let bytes = self.element_bytes();
            contents.extend_from_slice(stored.get(first as usize * bytes..(first + size) as usize * bytes)?);
            return Some(());
        }
        for index in 0..size {
            self.append_elements(stored, dim + 1, first + index * stride, contents)?;
        }
        Some(())
    }
}
