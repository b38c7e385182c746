//! TVM's C interface, found at run time so that building needs no TVM. A test checks the layouts against its header.

use libloading::os::unix::{Library, RTLD_NOW};
use once_cell::sync::OnceCell;
use opmeter_sdk::host::{array, c_text, catch_panic, text};
use std::ffi::{c_char, c_void};
use std::mem::offset_of;

const NONE: i32 = 0;
const INT: i32 = 1;
const DEVICE: i32 = 6;
const DL_TENSOR: i32 = 7;
const RAW_STR: i32 = 8;
const SMALL_STR: i32 = 11;
const FIRST_OBJECT: i32 = 64;
const STR: i32 = 65;
const FUNCTION: i32 = 68;
const TENSOR: i32 = 70;
const ARRAY: i32 = 71;
/// An object's own fields follow a header of this size.
const OBJECT_HEADER: usize = 24;

/// A borrowed value. One is only ever made from what TVM passes, which lasts for that call, or from plain data.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Any {
    type_index: i32,
    small_length: u32,
    bits: u64,
}

#[repr(C)]
struct Bytes(*const u8, usize);

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
pub struct Device {
    pub kind: i32,
    pub id: i32,
}

#[repr(C)]
pub struct DlTensor {
    data: *mut u8,
    pub device: Device,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// Each fact above that TVM's header must agree with, as a C expression and its value.
pub const LAYOUT: [(&str, usize); 20] = [
    ("kTVMFFINone", NONE as usize),
    ("kTVMFFIInt", INT as usize),
    ("kTVMFFIDevice", DEVICE as usize),
    ("kTVMFFIDLTensorPtr", DL_TENSOR as usize),
    ("kTVMFFIRawStr", RAW_STR as usize),
    ("kTVMFFISmallStr", SMALL_STR as usize),
    ("kTVMFFIStaticObjectBegin", FIRST_OBJECT as usize),
    ("kTVMFFIStr", STR as usize),
    ("kTVMFFIFunction", FUNCTION as usize),
    ("kTVMFFITensor", TENSOR as usize),
    ("kTVMFFIArray", ARRAY as usize),
    ("sizeof(TVMFFIObject)", OBJECT_HEADER),
    ("sizeof(TVMFFIAny)", size_of::<Any>()),
    ("offsetof(TVMFFIAny, small_str_len)", offset_of!(Any, small_length)),
    ("offsetof(TVMFFIAny, v_int64)", offset_of!(Any, bits)),
    ("sizeof(TVMFFIByteArray)", size_of::<Bytes>()),
    ("offsetof(DLTensor, device)", offset_of!(DlTensor, device)),
    ("offsetof(DLTensor, dtype)", offset_of!(DlTensor, code)),
    ("offsetof(DLTensor, shape)", offset_of!(DlTensor, shape)),
    ("offsetof(DLTensor, byte_offset)", offset_of!(DlTensor, byte_offset)),
];

impl Device {
    pub const CPU: Self = Self { kind: 1, id: 0 };
    pub const FIRST_CUDA: Self = Self { kind: 2, id: 0 };

    #[inline]
    pub fn is_cpu(self) -> bool {
        self.kind == 1
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const NAMES: [(i32, &str); 8] = [
            (1, "cpu"),
            (2, "cuda"),
            (4, "opencl"),
            (7, "vulkan"),
            (8, "metal"),
            (10, "rocm"),
            (15, "webgpu"),
            (16, "hexagon"),
        ];
        match NAMES.iter().find(|(kind, _)| *kind == self.kind) {
            Some((_, name)) => write!(f, "{name}{}", self.id),
            None => write!(f, "device{}:{}", self.kind, self.id),
        }
    }
}

impl DlTensor {
    /// Where its first element is. A reshaped tensor has the address of its source.
    pub fn address(&self) -> u64 {
        (self.data.addr() as u64).wrapping_add(self.byte_offset)
    }

    /// Its type and shape. Nothing says which of a kernel's arguments are outputs.
    #[inline(always)]
    pub fn view(&self) -> opmeter_sdk::Tensor<'_> {
        // SAFETY: a tensor has `rank` dimensions.
        let shape = unsafe { array(self.shape, self.rank as usize) };
        opmeter_sdk::Tensor::new(
            opmeter_sdk::Role::Unknown,
            opmeter_sdk::DType { code: self.code, bits: self.bits, lanes: self.lanes },
            shape,
        )
    }

    /// Its elements, when they lie in the CPU's memory with no gaps.
    pub fn bytes(&self) -> Option<*mut [u8]> {
        let (view, mut expected) = (self.view(), 1);
        // SAFETY: strides are null, or as many as the dimensions.
        let strides = unsafe { array(self.strides, view.shape().len()) };
        let is_dense = strides.iter().zip(view.shape()).rev().all(|(&stride, &size)| {
            let fits = size == 1 || stride == expected;
            expected *= size;
            fits
        });
        let start = if self.data.is_null() {
            std::ptr::dangling_mut()
        } else {
            self.data.wrapping_add(self.byte_offset as usize)
        };
        (self.device.is_cpu() && is_dense).then(|| std::ptr::slice_from_raw_parts_mut(start, view.byte_len() as usize))
    }
}

impl Any {
    pub(crate) fn int(value: i64) -> Self {
        Self { type_index: INT, small_length: 0, bits: value as u64 }
    }

    /// An integer, a boolean, or the address of an object or of text.
    #[inline]
    pub(crate) fn bits(&self) -> u64 {
        self.bits
    }

    pub(crate) fn is_function(&self) -> bool {
        self.type_index == FUNCTION
    }

    pub(crate) fn text(&self) -> String {
        // SAFETY: the type index says what the bits point to.
        unsafe {
            match self.type_index {
                RAW_STR => text(self.bits as *const c_char).into_owned(),
                SMALL_STR => {
                    String::from_utf8_lossy(&self.bits.to_ne_bytes()[..self.small_length.min(7) as usize]).into_owned()
                }
                STR => {
                    let bytes = &*((self.bits as usize + OBJECT_HEADER) as *const Bytes);
                    String::from_utf8_lossy(array(bytes.0, bytes.1)).into_owned()
                }
                _ => String::new(),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn tensor(&self) -> Option<&DlTensor> {
        let offset = match self.type_index {
            TENSOR => OBJECT_HEADER,
            DL_TENSOR => 0,
            _ => return None,
        };
        // SAFETY: the type index says that the bits point to a tensor, or to an object that has one after its header.
        unsafe { ((self.bits as usize + offset) as *const DlTensor).as_ref() }
    }

    /// The items of a tuple. None for any other value.
    pub(crate) fn items(&self) -> Result<Vec<Owned>> {
        if self.type_index != ARRAY {
            return Ok(Vec::new());
        }
        let (length, item_at) = (global("ffi.ArraySize")?.call(&[*self])?.bits(), global("ffi.ArrayGetItem")?);
        (0..length).map(|place| item_at.call(&[*self, Self::int(place as i64)])).collect()
    }

    pub(crate) fn call(&self, arguments: &[Any]) -> Result<Owned> {
        if !self.is_function() {
            return Err("TVM gave something other than a function".into());
        }
        let mut result = Owned::default();
        // SAFETY: this is a function, and the arguments are live.
        raised(unsafe {
            (api()?.call)(self.bits as *mut c_void, arguments.as_ptr(), arguments.len() as i32, &mut result.0)
        })
        .map(|()| result)
    }
}

/// A value that holds a reference, if it is an object.
#[derive(Default)]
pub struct Owned(Any);

impl Owned {
    pub fn int(value: i64) -> Self {
        Self(Any::int(value))
    }

    /// Another reference to the same value.
    pub fn share(&self) -> Result<Self> {
        if self.0.type_index >= FIRST_OBJECT {
            // SAFETY: this holds a reference, so the object is live.
            raised(unsafe { (api()?.retain)(self.0.bits as *mut c_void) })?;
        }
        Ok(Self(self.0))
    }
}

/// The field stays private: a closure that named it would capture a copy, and let the reference go.
impl std::ops::Deref for Owned {
    type Target = Any;

    fn deref(&self) -> &Any {
        &self.0
    }
}

impl Drop for Owned {
    #[inline]
    fn drop(&mut self) {
        if self.0.type_index >= FIRST_OBJECT
            && let Some(api) = API.get()
        {
            // SAFETY: this holds one reference.
            unsafe { (api.release)(self.0.bits as *mut c_void) };
        }
    }
}

pub enum Failure {
    /// TVM holds an error for this thread, which must reach the user unchanged.
    Raised,
    Own(String),
}

impl<T: ToString> From<T> for Failure {
    fn from(why: T) -> Self {
        Self::Own(why.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Failure>;

fn raised(status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Failure::Raised) }
}

type SafeCall = unsafe extern "C" fn(*mut c_void, *const Any, i32, *mut Any) -> i32;

struct Api {
    call: SafeCall,
    create: unsafe extern "C" fn(*mut c_void, SafeCall, unsafe extern "C" fn(*mut c_void), *mut u64) -> i32,
    get_global: unsafe extern "C" fn(*const Bytes, *mut u64) -> i32,
    set_global: unsafe extern "C" fn(*const Bytes, u64, i32) -> i32,
    string: unsafe extern "C" fn(*const Bytes, *mut Any) -> i32,
    retain: unsafe extern "C" fn(*mut c_void) -> i32,
    release: unsafe extern "C" fn(*mut c_void) -> i32,
    raise: unsafe extern "C" fn(*const c_char, *const c_char),
    stream: unsafe extern "C" fn(i32, i32) -> u64,
}

static API: OnceCell<Api> = OnceCell::new();

#[inline]
fn api() -> Result<&'static Api> {
    API.get_or_try_init(|| {
        // SAFETY: only a library that is loaded already is opened, and the types are those of its header.
        unsafe {
            let library =
                Library::open(Some("libtvm_ffi.so"), RTLD_NOW | libc::RTLD_NOLOAD).unwrap_or_else(|_| Library::this());
            let library = std::mem::ManuallyDrop::new(library);
            Ok(Api {
                call: *library.get("TVMFFIFunctionCall")?,
                create: *library.get("TVMFFIFunctionCreate")?,
                get_global: *library.get("TVMFFIFunctionGetGlobal")?,
                set_global: *library.get("TVMFFIFunctionSetGlobal")?,
                string: *library.get("TVMFFIStringFromByteArray")?,
                retain: *library.get("TVMFFIObjectIncRef")?,
                release: *library.get("TVMFFIObjectDecRef")?,
                raise: *library.get("TVMFFIErrorSetRaisedFromCStr")?,
                stream: *library.get("TVMFFIEnvGetStream")?,
            })
        }
    })
}

fn function_at(bits: u64) -> Owned {
    Owned(Any { type_index: FUNCTION, small_length: 0, bits })
}

pub fn string(text: &str) -> Result<Owned> {
    let mut result = Owned::default();
    // SAFETY: TVM copies the bytes.
    raised(unsafe { (api()?.string)(&Bytes(text.as_ptr(), text.len()), &mut result.0) }).map(|()| result)
}

pub fn global(name: &str) -> Result<Owned> {
    let mut handle = 0;
    // SAFETY: both pointers are valid for the call.
    raised(unsafe { (api()?.get_global)(&Bytes(name.as_ptr(), name.len()), &mut handle) })?;
    if handle == 0 { Err(format!("TVM has no global function `{name}`").into()) } else { Ok(function_at(handle)) }
}

pub fn set_global(name: &str, function: &Owned) -> Result<()> {
    // SAFETY: TVM takes a reference of its own.
    raised(unsafe { (api()?.set_global)(&Bytes(name.as_ptr(), name.len()), function.0.bits, 1) })
}

/// Waits for the work on a device's current stream.
pub fn fence(device: Device) -> Result<()> {
    if device.is_cpu() {
        return Ok(());
    }
    let argument = Any {
        type_index: DEVICE,
        small_length: 0,
        bits: u64::from(device.kind as u32) | u64::from(device.id as u32) << 32,
    };
    // SAFETY: it only looks the device up in a table of this thread's.
    let stream = unsafe { (api()?.stream)(device.kind, device.id) };
    global("runtime.Device_StreamSync")?.call(&[argument, Any::int(stream as i64)]).map(drop)
}

/// Makes a TVM function of a closure.
pub fn function<F: Fn(&[Any]) -> Result<Owned> + Send + Sync + 'static>(closure: F) -> Result<Owned> {
    unsafe extern "C" fn call<F: Fn(&[Any]) -> Result<Owned>>(
        closure: *mut c_void,
        arguments: *const Any,
        count: i32,
        result: *mut Any,
    ) -> i32 {
        // SAFETY: TVM hands back the box, with a call's arguments.
        unsafe { serve(arguments, count, result, &*closure.cast::<F>()) }
    }
    unsafe extern "C" fn delete<F>(closure: *mut c_void) {
        // SAFETY: TVM hands back the box, once.
        let closure = unsafe { Box::from_raw(closure.cast::<F>()) };
        // A deleter has no way to report a failure.
        let _ = catch_panic(|| drop(closure));
    }
    let mut handle = 0;
    // SAFETY: the box lives until TVM deletes it.
    raised(unsafe { (api()?.create)(Box::into_raw(Box::new(closure)).cast(), call::<F>, delete::<F>, &mut handle) })?;
    Ok(function_at(handle))
}

/// Answers one call from TVM. An error or a panic becomes an error of TVM's.
///
/// # Safety
/// The arguments are those of a call in TVM's convention.
#[inline(always)]
pub unsafe fn serve(
    arguments: *const Any,
    count: i32,
    result: *mut Any,
    answer: impl FnOnce(&[Any]) -> Result<Owned>,
) -> i32 {
    #[cold]
    fn raise(why: &str) -> i32 {
        if let Ok(api) = api() {
            // SAFETY: TVM copies both texts.
            unsafe { (api.raise)(c"RuntimeError".as_ptr(), c_text(&format!("opmeter: {why}")).as_ptr()) };
        }
        -1
    }
    // SAFETY: TVM passes `count` arguments, which last for the call.
    match catch_panic(|| answer(unsafe { array(arguments, count as usize) })) {
        Ok(Ok(value)) => {
            // SAFETY: TVM gives a place for the result, and takes over its reference.
            unsafe { *result = std::mem::ManuallyDrop::new(value).0 };
            0
        }
        Ok(Err(Failure::Raised)) => -1,
        Ok(Err(Failure::Own(why))) => raise(&why),
        Err(panic) => raise(&format!("an internal check failed: {panic}")),
    }
}
