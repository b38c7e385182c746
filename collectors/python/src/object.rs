//! The GIL, and references to Python's objects. All raw calls on objects are here.

use crate::api::{Api, MethodDefinition, Raw};
use crate::gate::Admission;
use crate::interpreter::Interpreter;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

/// This thread holds the GIL until it is dropped.
pub struct Gil {
    api: &'static Api,
    state: c_int,
    _admission: Admission,
    _same_thread: PhantomData<Raw>,
}

/// A reference that lasts only while the GIL is held.
pub struct Object<'gil> {
    gil: &'gil Gil,
    raw: Raw,
}

/// The exception that a call raised, or the object that it returned.
pub type Outcome<'gil> = Result<Object<'gil>, Object<'gil>>;

impl Gil {
    /// Waits for the GIL. `None` if Python is ending.
    #[inline]
    pub fn take(interpreter: &'static Interpreter) -> Option<Self> {
        let api = &interpreter.api;
        let admission = Admission::get(api)?;
        // SAFETY: Python runs, and any thread may ask for its GIL.
        unsafe {
            if (api.own_thread_state)().is_null() {
                // An executor's own thread would get a new state for each hook, and lose its `threading.local`. This
                // one is never released: a thread that exits may be joined by one that holds the GIL.
                (api.ensure_gil)();
                (api.save_thread)();
            }
            Some(Self { api, state: (api.ensure_gil)(), _admission: admission, _same_thread: PhantomData })
        }
    }

    /// Takes over a new reference, which is null if an exception was raised.
    #[inline]
    fn own(&self, raw: Raw) -> Outcome<'_> {
        if raw.is_null() { Err(self.take_exception()) } else { Ok(Object { gil: self, raw }) }
    }

    #[inline]
    fn share(&self, raw: Raw) -> Object<'_> {
        // SAFETY: the GIL is held, and the caller has a reference.
        unsafe { (self.api.increment)(raw) };
        Object { gil: self, raw }
    }

    #[cold]
    fn take_exception(&self) -> Object<'_> {
        let (mut kind, mut value, mut traceback) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the GIL is held. Each of the three is then null or a new reference.
        unsafe {
            (self.api.fetch_error)(&mut kind, &mut value, &mut traceback);
            (self.api.normalize_error)(&mut kind, &mut value, &mut traceback);
            if !traceback.is_null() {
                (self.api.set_traceback)(value, traceback);
            }
            (self.api.decrement)(kind);
            (self.api.decrement)(traceback);
        }
        if value.is_null() { self.none() } else { Object { gil: self, raw: value } }
    }

    /// Whether the last conversion failed. Its exception is dropped.
    fn has_failed(&self) -> bool {
        // SAFETY: the GIL is held.
        unsafe {
            let has_failed = !(self.api.raised)().is_null();
            (self.api.clear_error)();
            has_failed
        }
    }

    pub fn none(&self) -> Object<'_> {
        self.share(self.api.none)
    }

    pub fn bytes(&self, bytes: &[u8]) -> Outcome<'_> {
        // SAFETY: the GIL is held, and Python copies the bytes.
        self.own(unsafe { (self.api.new_bytes)(bytes.as_ptr(), bytes.len() as isize) })
    }

    /// A Python function with no arguments.
    pub fn function(&self, name: &'static CStr, function: extern "C" fn(Raw, Raw) -> Raw) -> Outcome<'_> {
        const NO_ARGUMENTS: c_int = 4;
        let definition =
            MethodDefinition { name: name.as_ptr(), function, flags: NO_ARGUMENTS, documentation: name.as_ptr() };
        // SAFETY: the GIL is held, and the definition is never freed.
        self.own(unsafe { (self.api.new_function)(Box::leak(Box::new(definition)), null_mut(), null_mut()) })
    }

    pub fn run_as_module(&self, name: &CStr, source: &CStr) -> Outcome<'_> {
        const FILE_INPUT: c_int = 257;
        // SAFETY: the GIL is held, and each text lasts for its call.
        unsafe {
            let code = self.own((self.api.compile)(source.as_ptr(), c"<opmeter>".as_ptr(), FILE_INPUT))?;
            self.own((self.api.run_as_module)(name.as_ptr(), code.raw))
        }
    }
}

impl Drop for Gil {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this undoes the call that gave the state, on the same thread.
        unsafe { (self.api.release_gil)(self.state) }
    }
}

impl<'gil> Object<'gil> {
    #[inline]
    pub fn is_none(&self) -> bool {
        self.raw == self.gil.api.none
    }

    #[inline]
    pub fn call<const COUNT: usize>(&self, arguments: [&Object<'_>; COUNT]) -> Outcome<'gil> {
        const { assert!(COUNT <= 2) };
        let argument = |place: usize| arguments.get(place).map_or(null_mut(), |argument| argument.raw);
        // SAFETY: the GIL is held, and a null ends the arguments.
        self.gil.own(unsafe { (self.gil.api.call)(self.raw, argument(0), argument(1), null_mut::<Raw>()) })
    }

    pub fn attribute(&self, name: &CStr) -> Outcome<'gil> {
        // SAFETY: the GIL is held.
        self.gil.own(unsafe { (self.gil.api.attribute)(self.raw, name.as_ptr()) })
    }

    /// Calls one of its methods with some bytes.
    pub fn ask(&self, method: &CStr, bytes: &[u8]) -> Outcome<'gil> {
        self.attribute(method)?.call([&self.gil.bytes(bytes)?])
    }

    /// `None` unless it is a `dict`, and of no subclass.
    #[inline]
    pub fn dict_size(&self) -> Option<usize> {
        // SAFETY: the GIL is held, and every object has a type.
        let kind = Object { gil: self.gil, raw: unsafe { (self.gil.api.type_of)(self.raw) } };
        // SAFETY: the GIL is held, and it is a dict.
        (kind.raw == self.gil.api.dict_type).then(|| unsafe { (self.gil.api.dict_size)(self.raw) } as usize)
    }

    /// `None` unless it is a dict with this key.
    #[inline]
    pub fn dict_item(&self, key: &Object<'_>) -> Option<Object<'gil>> {
        // SAFETY: the GIL is held. This function raises nothing.
        let item = unsafe { (self.gil.api.dict_item)(self.raw, key.raw) };
        (!item.is_null()).then(|| self.gil.share(item))
    }

    /// There are none unless it is a tuple.
    pub fn items(&self) -> impl Iterator<Item = Object<'gil>> {
        // SAFETY: the GIL is held.
        let size = unsafe { (self.gil.api.tuple_size)(self.raw) };
        let size = if size < 0 && self.gil.has_failed() { 0 } else { size };
        // SAFETY: the GIL is held, and the tuple has an item at each of these places.
        (0..size).map(|place| self.gil.share(unsafe { (self.gil.api.tuple_item)(self.raw, place) }))
    }

    #[inline]
    pub fn integer(&self) -> Option<i64> {
        // SAFETY: the GIL is held.
        let number = unsafe { (self.gil.api.as_integer)(self.raw) };
        (number != -1 || !self.gil.has_failed()).then_some(number)
    }

    #[inline]
    pub fn float(&self) -> Option<f64> {
        // SAFETY: the GIL is held.
        let number = unsafe { (self.gil.api.as_float)(self.raw) };
        (number != -1.0 || !self.gil.has_failed()).then_some(number)
    }

    /// It is empty unless the object is `bytes`.
    pub fn as_bytes(&self) -> &[u8] {
        let (mut start, mut size) = (std::ptr::null(), 0);
        // SAFETY: the GIL is held, and the bytes last as long as the object.
        unsafe {
            if (self.gil.api.as_bytes)(self.raw, &mut start, &mut size) != 0 && self.gil.has_failed() {
                return &[];
            }
            std::slice::from_raw_parts(start, size as usize)
        }
    }

    pub fn keep(self) -> Kept {
        Kept(ManuallyDrop::new(self).raw.expose_provenance())
    }

    /// Has Python raise this exception in its main thread, at the next instruction there.
    pub fn raise_later(self) {
        extern "C" fn raise(exception: Raw) -> c_int {
            let Some(Interpreter { api, .. }) = Interpreter::existing() else { return 0 };
            // SAFETY: a pending call holds the GIL, and this one owns a reference to the exception.
            unsafe {
                let kind = (api.type_of)(exception);
                (api.set_error)(kind, exception);
                (api.decrement)(kind);
                (api.decrement)(exception);
            }
            -1
        }
        let exception = ManuallyDrop::new(self);
        // SAFETY: the reference passes to the pending call.
        unsafe { (exception.gil.api.add_pending_call)(raise, exception.raw) };
    }
}

impl Drop for Object<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the GIL is held, and this is a reference of our own.
        unsafe { (self.gil.api.decrement)(self.raw) }
    }
}

/// A reference that any thread may hold and drop, with or without the GIL.
pub struct Kept(usize);

impl Kept {
    #[inline]
    pub fn get<'gil>(&self, gil: &'gil Gil) -> Object<'gil> {
        gil.share(std::ptr::with_exposed_provenance_mut(self.0))
    }
}

/// The references that were dropped, and that Python's main thread has yet to release.
static DROPPED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// It never waits for the GIL: whoever holds that may be waiting for this thread to exit.
impl Drop for Kept {
    fn drop(&mut self) {
        extern "C" fn release_dropped(_: Raw) -> c_int {
            let Some(Interpreter { api, .. }) = Interpreter::existing() else { return 0 };
            let dropped = std::mem::take(&mut *DROPPED.lock().unwrap_or_else(PoisonError::into_inner));
            for address in dropped {
                // SAFETY: a pending call holds the GIL, and each address is a reference of our own.
                unsafe { (api.decrement)(std::ptr::with_exposed_provenance_mut(address)) };
            }
            0
        }
        let Some(Interpreter { api, .. }) = Interpreter::existing() else { return };
        let Some(_admission) = Admission::get(api) else { return };
        let mut dropped = DROPPED.lock().unwrap_or_else(PoisonError::into_inner);
        dropped.push(self.0);
        // SAFETY: Python runs, and this needs no GIL.
        if dropped.len() == 1 && unsafe { (api.add_pending_call)(release_dropped, null_mut()) } != 0 {
            // Python's queue is full. Leaking this one lets the next try again.
            dropped.clear();
        }
    }
}
