//! The functions of Python's stable ABI that are used. They are found at run time, since most hosts have no Python.

use libloading::os::unix::Library;
use std::ffi::{c_char, c_int, c_void};

/// A `PyObject *`.
pub type Raw = *mut c_void;

/// A `PyMethodDef`.
#[repr(C)]
pub struct MethodDefinition {
    pub name: *const c_char,
    pub function: extern "C" fn(Raw, Raw) -> Raw,
    pub flags: c_int,
    pub documentation: *const c_char,
}

macro_rules! api {
    ($($field:ident = $symbol:literal: $type:ty,)+) => {
        pub struct Api {
            $(pub $field: $type,)+
        }

        impl Api {
            /// `library` is a Python, or a program that has one, and is never unloaded.
            pub unsafe fn bind(library: &Library) -> Result<Self, String> {
                Ok(Self {
                    // SAFETY: the types are those of Python.h, and the caller keeps the library loaded.
                    $($field: *unsafe { library.get($symbol) }.map_err(|_| concat!("this Python has no ", $symbol))?,)+
                })
            }
        }
    };
}

api! {
    none = "_Py_NoneStruct": Raw,
    dict_type = "PyDict_Type": Raw,
    is_initialized = "Py_IsInitialized": unsafe extern "C" fn() -> c_int,
    initialize = "Py_InitializeEx": unsafe extern "C" fn(c_int),
    set_program_name = "Py_SetProgramName": unsafe extern "C" fn(*const c_void),
    decode_locale = "Py_DecodeLocale": unsafe extern "C" fn(*const c_char, *mut usize) -> *const c_void,
    import = "PyImport_ImportModule": unsafe extern "C" fn(*const c_char) -> Raw,
    ensure_gil = "PyGILState_Ensure": unsafe extern "C" fn() -> c_int,
    release_gil = "PyGILState_Release": unsafe extern "C" fn(c_int),
    own_thread_state = "PyGILState_GetThisThreadState": unsafe extern "C" fn() -> *mut c_void,
    save_thread = "PyEval_SaveThread": unsafe extern "C" fn() -> *mut c_void,
    restore_thread = "PyEval_RestoreThread": unsafe extern "C" fn(*mut c_void),
    add_pending_call = "Py_AddPendingCall": unsafe extern "C" fn(extern "C" fn(Raw) -> c_int, Raw) -> c_int,
    increment = "Py_IncRef": unsafe extern "C" fn(Raw),
    decrement = "Py_DecRef": unsafe extern "C" fn(Raw),
    call = "PyObject_CallFunctionObjArgs": unsafe extern "C" fn(Raw, ...) -> Raw,
    attribute = "PyObject_GetAttrString": unsafe extern "C" fn(Raw, *const c_char) -> Raw,
    type_of = "PyObject_Type": unsafe extern "C" fn(Raw) -> Raw,
    as_integer = "PyLong_AsLongLong": unsafe extern "C" fn(Raw) -> i64,
    as_float = "PyFloat_AsDouble": unsafe extern "C" fn(Raw) -> f64,
    dict_item = "PyDict_GetItem": unsafe extern "C" fn(Raw, Raw) -> Raw,
    dict_size = "PyDict_Size": unsafe extern "C" fn(Raw) -> isize,
    tuple_item = "PyTuple_GetItem": unsafe extern "C" fn(Raw, isize) -> Raw,
    tuple_size = "PyTuple_Size": unsafe extern "C" fn(Raw) -> isize,
    new_bytes = "PyBytes_FromStringAndSize": unsafe extern "C" fn(*const u8, isize) -> Raw,
    as_bytes = "PyBytes_AsStringAndSize": unsafe extern "C" fn(Raw, *mut *const u8, *mut isize) -> c_int,
    new_function = "PyCFunction_NewEx": unsafe extern "C" fn(*const MethodDefinition, Raw, Raw) -> Raw,
    compile = "Py_CompileString": unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> Raw,
    run_as_module = "PyImport_ExecCodeModule": unsafe extern "C" fn(*const c_char, Raw) -> Raw,
    raised = "PyErr_Occurred": unsafe extern "C" fn() -> Raw,
    clear_error = "PyErr_Clear": unsafe extern "C" fn(),
    fetch_error = "PyErr_Fetch": unsafe extern "C" fn(*mut Raw, *mut Raw, *mut Raw),
    normalize_error = "PyErr_NormalizeException": unsafe extern "C" fn(*mut Raw, *mut Raw, *mut Raw),
    set_traceback = "PyException_SetTraceback": unsafe extern "C" fn(Raw, Raw) -> c_int,
    set_error = "PyErr_SetObject": unsafe extern "C" fn(Raw, Raw),
}

// SAFETY: its objects are only compared, or used with the GIL held.
unsafe impl Send for Api {}
// SAFETY: it is never changed, and its objects are only compared, or used with the GIL held.
unsafe impl Sync for Api {}
