//! The C++ functions of the PyTorch that this process has loaded, by their mangled names.

use libloading::os::unix::{Library, RTLD_NOW};
use once_cell::sync::OnceCell;
use opmeter_core::{Result, fail};
use std::ffi::{c_char, c_void};

/// PyTorch's `at::RecordFunction`, which is only ever used by its address.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Record(*const c_void);

impl Record {
    pub fn address(self) -> usize {
        self.0.expose_provenance()
    }
}

/// What a record is made around.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    /// An operator, a compiled kernel, or a step of autograd's engine.
    Operator,
    /// A node of the graph that autograd goes through.
    Node,
    /// A range of `torch.profiler.record_function`, or a function of TorchScript.
    Range,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Operator, Self::Node, Self::Range];

    /// Its numbers in `at::RecordScope`.
    fn numbers(self) -> &'static [usize] {
        match self {
            Self::Operator => &[0],
            Self::Node => &[1],
            Self::Range => &[2, 7],
        }
    }
}

/// In C++ it returns a `unique_ptr`. On x86-64 the caller passes the place for that first, and gets the place back.
pub type Start = unsafe extern "C" fn(context: *mut *mut c_void, Record) -> *mut *mut c_void;
pub type End = unsafe extern "C" fn(Record, context: *mut c_void);

/// What PyTorch puts into a record for a callback. Each costs time in every call.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Shown {
    Name,
    Inputs,
    InputsAndOutputs,
}

/// PyTorch's `at::RecordFunctionCallback`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Callback {
    start: Start,
    end: End,
    probability: f64,
    scopes: [bool; 10],
    needs_inputs: bool,
    needs_outputs: bool,
    /// A version whose struct is longer reads zeros here, and not whatever is on the stack.
    rest: [u8; 28],
}

impl Callback {
    pub fn new(scope: Scope, start: Start, end: End, shown: Shown) -> Self {
        let mut scopes = [false; 10];
        for &number in scope.numbers() {
            scopes[number] = true;
        }
        let (needs_inputs, needs_outputs) = (shown >= Shown::Inputs, shown == Shown::InputsAndOutputs);
        Self { start, end, probability: 1.0, scopes, needs_inputs, needs_outputs, rest: [0; 28] }
    }
}

/// Stands for a callback that was added.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(u64);

/// The fields that are not `unsafe` take no pointer, and throw nothing.
pub struct Torch {
    pub add_global_callback: extern "C" fn(Callback) -> Handle,
    pub add_thread_callback: extern "C" fn(Callback) -> Handle,
    pub remove_callback: extern "C" fn(Handle),
    pub disable_callback: extern "C" fn(Handle),
    pub enable_callback: extern "C" fn(Handle),
    /// The number that the next node which this thread adds to autograd's graph will get.
    pub next_node_number: extern "C" fn() -> u64,
    /// PyTorch's own number for this thread.
    pub thread_number: extern "C" fn() -> u64,
    /// Whether this thread is doing its part of one operator's parallel loop.
    pub is_in_parallel_loop: extern "C" fn() -> bool,
    /// How many threads one operator can use.
    pub threads: extern "C" fn() -> i32,
    /// Null on a thread that Python does not know.
    pub python_thread: extern "C" fn() -> *const c_void,
    /// Python's conversions between an `int` and an address, which need the GIL.
    pub address_of_int: unsafe extern "C" fn(*mut c_void) -> *const c_void,
    pub int_of_address: unsafe extern "C" fn(*const c_void) -> *mut c_void,
    name: unsafe extern "C" fn(Record) -> *const c_char,
    is_async: unsafe extern "C" fn(Record) -> bool,
}

fn find<T: Copy>(library: &Library, symbol: &str) -> Result<T> {
    // SAFETY: each caller names a function with the signature that its mangled name states.
    match unsafe { library.get::<T>(symbol) } {
        Ok(function) => Ok(*function),
        Err(_) => fail!(Hook, "this PyTorch cannot be profiled, because it has no function `{symbol}`"),
    }
}

impl Torch {
    /// Python must have imported `torch`.
    pub fn get() -> Result<&'static Self> {
        static TORCH: OnceCell<Torch> = OnceCell::new();
        TORCH.get_or_try_init(Self::find)
    }

    fn find() -> Result<Self> {
        if !cfg!(target_arch = "x86_64") {
            fail!(Hook, "PyTorch can be profiled only on x86-64, and this is {}", std::env::consts::ARCH);
        }
        // SAFETY: with `RTLD_NOLOAD` no library is loaded, so no code runs.
        let Ok(torch) = (unsafe { Library::open(Some("libtorch_cpu.so"), RTLD_NOW | libc::RTLD_NOLOAD) }) else {
            fail!(Hook, "this PyTorch cannot be profiled, because it has loaded no libtorch_cpu.so");
        };
        // Python never unloads its modules, so the functions outlast this handle.
        Ok(Self {
            add_global_callback: find(&torch, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
            add_thread_callback: find(&torch, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE")?,
            remove_callback: find(&torch, "_ZN2at14removeCallbackEm")?,
            disable_callback: find(&torch, "_ZN2at15disableCallbackEm")?,
            enable_callback: find(&torch, "_ZN2at16reenableCallbackEm")?,
            next_node_number: find(&torch, "_ZN2at15sequence_number4peekEv")?,
            thread_number: find(&torch, "_ZN2at14RecordFunction15currentThreadIdEv")?,
            is_in_parallel_loop: find(&torch, "_ZN2at18in_parallel_regionEv")?,
            threads: find(&torch, "_ZN2at15get_num_threadsEv")?,
            python_thread: find(&Library::this(), "PyGILState_GetThisThreadState")?,
            address_of_int: find(&Library::this(), "PyLong_AsVoidPtr")?,
            int_of_address: find(&Library::this(), "PyLong_FromVoidPtr")?,
            name: find(&torch, "_ZNK2at14RecordFunction4nameEv")?,
            is_async: find(&torch, "_ZNK2at14RecordFunction7isAsyncEv")?,
        })
    }

    /// It is C text, which lasts until the callback returns.
    ///
    /// # Safety
    /// The record is the one that a running callback was given.
    #[inline(always)]
    pub unsafe fn name(&self, record: Record) -> *const c_char {
        // SAFETY: the caller's promise.
        unsafe { (self.name)(record) }
    }

    /// Whether it stands for work in the background, and may end on any thread.
    ///
    /// # Safety
    /// The record is the one that a running callback was given.
    pub unsafe fn is_async(&self, record: Record) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.is_async)(record) }
    }
}
