//! The functions of the copy of ggml or llama.cpp that a hooked function belongs to.

use opmeter_core::lock;
use opmeter_recording::add_problem;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(pub *mut c_void);

        // SAFETY: it is only an address. The program uses what it points to on one thread at a time.
        unsafe impl Send for $name {}
    )*};
}

handles! {
    /// A `ggml_context`, which holds tensors and graphs.
    Arena,
    /// A `ggml_tensor`.
    RawTensor,
    /// A `ggml_cgraph`.
    Graph,
    /// A `ggml_backend_sched`, which gives each node of a graph to a back end.
    Scheduler,
    /// A `ggml_backend`.
    Backend,
    /// A `ggml_backend_device`.
    Device,
    /// A `ggml_backend_reg`, which has the functions that only some back ends have.
    Registry,
    /// A `ggml_threadpool`.
    ThreadPool,
    /// A `ggml_backend_buffer_type`.
    BufferType,
    /// A `llama_context`.
    Context,
    /// A `llama_model`.
    Model,
    /// A `llama_vocab`.
    Vocabulary,
    /// A `llama_batch_ext`.
    OpaqueBatch,
}

/// A record that is passed by value, with room for so many words. Those past the real record are uninitialised.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByValue<const WORDS: usize>(pub [MaybeUninit<usize>; WORDS]);

/// The sizes of these are the same in `preload.c`, which gives the reasons.
pub type RawBatch = ByValue<10>;
pub type RawEmbedding = ByValue<3>;
/// Options, whose size changes between builds; and any record that a function returns.
pub type Roomy = ByValue<32>;

/// ggml asks it before each node whether to stop after that one, and if so calls it again once the node is computed.
pub type EvalCallback = unsafe extern "C-unwind" fn(RawTensor, is_question: bool, data: *mut c_void) -> bool;

/// The loaded library that has some function, which is never unloaded.
pub struct Library {
    handle: *mut c_void,
    pub path: String,
}

impl Library {
    fn with(function: *const c_void) -> Self {
        // SAFETY: the record is plain data, and `dladdr` leaves its name null or a C string.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(function, &mut found);
            let handle = libc::dlopen(found.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            Self { handle, path: text(found.dli_fname).into() }
        }
    }

    /// The hooked function may be that of another preloaded library, and then the rest are among the program's own.
    pub fn find(&self, name: &CStr) -> Result<*mut c_void, String> {
        for handle in [self.handle, libc::RTLD_DEFAULT] {
            // SAFETY: the handle is open or a special one, and the name is a C string.
            let function = unsafe { libc::dlsym(handle, name.as_ptr()) };
            if !function.is_null() {
                return Ok(function);
            }
        }
        Err(format!("it has no function `{}`", name.to_string_lossy()))
    }
}

/// Empty for a null pointer, and for a name that is cut within a character.
///
/// # Safety
/// `name` is null, or a C string that lasts for `'a`.
pub unsafe fn text<'a>(name: *const c_char) -> &'a str {
    // SAFETY: the caller's promise.
    if name.is_null() { "" } else { unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default() }
}

macro_rules! functions {
    ($(#[$doc:meta])* $table:ident, $prefix:literal: $($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        $(#[$doc])*
        pub struct $table {
            $(pub $name: unsafe extern "C-unwind" fn($($parameter),*) $(-> $result)?,)*
        }

        impl $table {
            pub fn find(library: &Library) -> Result<Self, String> {
                Ok(Self {$($name: {
                    let name = concat!($prefix, stringify!($name), "\0").as_bytes();
                    let function = library.find(CStr::from_bytes_with_nul(name).unwrap_or_default())?;
                    // SAFETY: the public header declares the function with this signature.
                    unsafe {
                        std::mem::transmute::<*mut c_void, unsafe extern "C-unwind" fn($($parameter),*) $(-> $result)?>(function)
                    }
                },)*})
            }
        }
    };
}

functions! {
    /// Each has the name of its field, after `ggml_`.
    GgmlFunctions, "ggml_":
    init(Roomy) -> Arena;
    free(Arena);
    tensor_overhead() -> usize;
    new_tensor_4d(Arena, c_int, i64, i64, i64, i64) -> RawTensor;
    add(Arena, RawTensor, RawTensor) -> RawTensor;
    new_graph(Arena) -> Graph;
    build_forward_expand(Graph, RawTensor);
    graph_n_nodes(Graph) -> c_int;
    graph_node(Graph, c_int) -> RawTensor;
    op_desc(RawTensor) -> *const c_char;
    get_name(RawTensor) -> *const c_char;
    get_data(RawTensor) -> *const u8;
    is_contiguous(RawTensor) -> bool;
    type_name(c_int) -> *const c_char;
    type_size(c_int) -> usize;
    blck_size(c_int) -> i64;
    backend_name(Backend) -> *const c_char;
    backend_get_default_buffer_type(Backend) -> BufferType;
    backend_buft_is_host(BufferType) -> bool;
    backend_get_device(Backend) -> Device;
    backend_dev_init(Device, *const c_char) -> Backend;
    backend_dev_backend_reg(Device) -> Registry;
    backend_reg_get_proc_address(Registry, *const c_char) -> *const c_void;
    backend_free(Backend);
    backend_graph_compute(Backend, Graph) -> c_int;
    backend_sched_get_n_backends(Scheduler) -> c_int;
    backend_sched_get_backend(Scheduler, c_int) -> Backend;
    backend_sched_get_tensor_backend(Scheduler, RawTensor) -> Backend;
    backend_sched_set_eval_callback(Scheduler, Option<EvalCallback>, *mut c_void);
}

functions! {
    /// Each has the name of its field, after `llama_`.
    LlamaFunctions, "llama_":
    get_model(Context) -> Model;
    n_threads(Context) -> i32;
    n_threads_batch(Context) -> i32;
    model_desc(Model, *mut c_char, usize) -> i32;
    model_size(Model) -> u64;
    model_get_vocab(Model) -> Vocabulary;
    vocab_bos(Vocabulary) -> i32;
    vocab_eos(Vocabulary) -> i32;
    batch_get_one(*const i32, i32) -> Roomy;
    batch_init(i32, i32, i32) -> Roomy;
    batch_free(Roomy);
}

/// What start-up has found out about each copy of a library in this process, by the address of a hooked function.
pub struct Copies<T: 'static>(Mutex<Vec<(usize, Option<&'static T>)>>);

impl<T> Copies<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// `None` for a copy that fails `check`, whose cause the user is told once, with what that means for the report.
    pub fn with(
        &self,
        consequence: &str,
        function: *const c_void,
        check: impl FnOnce(&Library) -> Result<T, String>,
    ) -> Option<&'static T> {
        let mut copies = lock(&self.0);
        if let Some(&(_, known)) = copies.iter().find(|(address, _)| *address == function.addr()) {
            return known;
        }
        let library = Library::with(function);
        let found = match check(&library) {
            Ok(found) => Some(&*Box::leak(Box::new(found))),
            Err(why) => {
                add_problem(&format!(
                    "{} {consequence}, because {why}; docs/llama.md lists the builds that are known to work",
                    library.path
                ));
                None
            }
        };
        copies.push((function.addr(), found));
        found
    }
}
