//! Turns a Rust collector into a C function table. Every panic stops here.

use crate::abi::*;
use crate::counters::Simple;
use crate::ffi::{array, c_text, catch_panic, sized, text};
use crate::{Call, Collector, Counters, Notes, Reader, Setup, Slot};
use anyhow::{Error, Result, anyhow, bail};
use std::ffi::{CString, c_void};
use std::io::Write;
use std::sync::Once;

/// The entry function of a [`Collector`] or [`Counters`] type, for use without a library file.
#[macro_export]
macro_rules! entry {
    ($collector:ty) => {{
        extern "C" fn entry(_: u32, _: u32) -> *const $crate::abi::OpmeterDescriptor {
            static TABLE: ::std::sync::OnceLock<$crate::export::Table> = ::std::sync::OnceLock::new();
            TABLE.get_or_init(<$collector as $crate::export::Export<_>>::table).descriptor()
        }
        $crate::export::Entry::of(entry)
    }};
}

/// Makes a `cdylib` a plugin that holds this [`Collector`] or [`Counters`] type.
#[macro_export]
macro_rules! export {
    ($collector:ty) => {
        /// The plugin's entry point.
        #[unsafe(no_mangle)]
        pub extern "C" fn opmeter_plugin_entry(_: u32, _: u32) -> *const $crate::abi::OpmeterDescriptor {
            if cfg!(panic = "abort") {
                $crate::export::explain_aborts();
            } else {
                $crate::export::silence_panics();
            }
            $crate::entry!($collector).descriptor()
        }
    };
}

/// A collector that is linked into this program. Make one with [`entry!`](crate::entry).
#[derive(Clone, Copy, Debug)]
pub struct Entry(extern "C" fn(u32, u32) -> *const OpmeterDescriptor);

impl Entry {
    #[doc(hidden)]
    pub const fn of(entry: extern "C" fn(u32, u32) -> *const OpmeterDescriptor) -> Self {
        Self(entry)
    }

    #[doc(hidden)]
    pub fn descriptor(self) -> *const OpmeterDescriptor {
        (self.0)(OPMETER_ABI_MAJOR, OPMETER_ABI_MINOR)
    }
}

/// A library has its own panic hook. Its panics become notes or errors, so the hook need not print them too.
pub fn silence_panics() {
    static ONCE: Once = Once::new();
    if cfg!(panic = "abort") {
        explain_aborts();
    } else if std::env::var_os("OPMETER_SHOW_PANICS").is_none() {
        ONCE.call_once(|| std::panic::set_hook(Box::new(|_| ())));
    }
}

/// In a library whose panics cannot be caught, the panic hook is the last chance to say why the process ends.
pub fn explain_aborts() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            // With stderr closed, there is nobody to tell.
            let _ = writeln!(
                std::io::stderr(),
                "opmeter: a collector {panic}\nIts library was built with `panic = \"abort\"`, so the process ends. \
                 Build it without that, and a panic only retires the collector."
            );
        }));
    });
}

/// Lets the macros take either trait. `Marker` keeps the two implementations apart.
pub trait Export<Marker> {
    /// The type's function table.
    fn table() -> Table;
}

impl<T: Collector> Export<[(); 0]> for T {
    fn table() -> Table {
        Table::new::<T>()
    }
}

impl<T: Counters> Export<[(); 1]> for T {
    fn table() -> Table {
        Table::new::<Simple<T>>()
    }
}

/// A descriptor, with the memory that it points to.
pub struct Table {
    descriptor: OpmeterDescriptor,
    _memory: (Vec<CString>, Vec<OpmeterOption>, Vec<*const OpmeterOption>),
}

// SAFETY: a table is never changed, and points only into its own memory.
unsafe impl Send for Table {}
// SAFETY: a table is never changed, so threads can share it.
unsafe impl Sync for Table {}

impl Table {
    fn new<C: Collector>() -> Self {
        let mut texts = Vec::new();
        let mut keep = |text: &str| {
            texts.push(c_text(text));
            texts[texts.len() - 1].as_ptr()
        };
        let option = |option: &crate::Setting| OpmeterOption {
            size: size_of::<OpmeterOption>() as u64,
            name: keep(option.name),
            help: keep(option.help),
            default_value: keep(option.default),
        };
        let options: Vec<_> = C::OPTIONS.iter().map(option).collect();
        let pointers: Vec<_> = options.iter().map(std::ptr::from_ref).collect();
        let descriptor = OpmeterDescriptor {
            size: size_of::<OpmeterDescriptor>() as u64,
            abi_major: OPMETER_ABI_MAJOR,
            abi_minor: OPMETER_ABI_MINOR,
            name: keep(C::NAME),
            create: Some(create::<C>),
            start: Some(hook::<C::Reader, true>),
            stop: Some(hook::<C::Reader, false>),
            destroy: Some(free::<Instance<C>>),
            open_reader: Some(open_reader::<C>),
            close_reader: Some(free::<Open<C::Reader>>),
            prepare: Some(prepare::<C::Reader>),
            cancel: Some(cancel::<C::Reader>),
            resolve: C::Reader::DEFERS.then_some(resolve::<C::Reader>),
            description: keep(C::DESCRIPTION),
            options: pointers.as_ptr(),
            option_count: pointers.len() as u32,
            cost: C::COST as u32,
        };
        Self { descriptor, _memory: (texts, options, pointers) }
    }

    /// The descriptor, which lasts as long as the table.
    pub fn descriptor(&self) -> *const OpmeterDescriptor {
        &self.descriptor
    }
}

struct Instance<C> {
    collector: C,
    slots: usize,
    /// After `collector`, whose drop may still add a note.
    _notes: CloseOnDrop,
}

struct CloseOnDrop(Notes);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Open<R> {
    reader: R,
    slots: usize,
}

/// Turns an error or a panic into a status, with its cause in `error`, which is null or the host's buffer.
#[inline(always)]
unsafe fn guard(error: *mut OpmeterError, work: impl FnOnce() -> Result<()>) -> i32 {
    #[cold]
    fn fail(error: Option<&mut OpmeterError>, why: Error) -> i32 {
        if let Some(error) = error {
            error.set(&format!("{why:#}"));
        }
        OPMETER_FAILED
    }
    #[cold]
    fn panicked(message: String) -> Error {
        anyhow!("it panicked: {message}")
    }
    let why = match catch_panic(work) {
        Ok(Ok(())) => return OPMETER_OK,
        Ok(Err(why)) => why,
        Err(message) => panicked(message),
    };
    // SAFETY: the caller promises that `error` is null or the host's buffer.
    fail(unsafe { error.as_mut() }, why)
}

unsafe extern "C" fn create<C: Collector>(
    host: *const OpmeterHost,
    request: *const OpmeterRequest,
    instance: *mut *mut c_void,
    error: *mut OpmeterError,
) -> i32 {
    // SAFETY: the host passes true records, whose arrays have the stated lengths.
    unsafe {
        guard(error, || {
            let (Some(host), Some(request)) = (sized(host, 32), sized(request, 40)) else {
                bail!("the host's records are shorter than those of ABI 1.0");
            };
            let count = request.name_count as usize;
            let names = array(request.names, count).iter().zip(array(request.sets, count));
            let values = C::OPTIONS.iter().zip(array(request.option_values, C::OPTIONS.len()));
            let notes = CloseOnDrop(Notes::new(host));
            let mut setup = Setup {
                host,
                notes: notes.0.clone(),
                names: names.map(|(&name, &set)| (text(name).into_owned(), set)).collect(),
                options: values.map(|(option, &value)| (option.name, text(value).into_owned())).collect(),
                flags: request.flags,
                seed: (*instance).expose_provenance(),
                slots: 0,
                metric_flags: if C::READS_SITE { 0 } else { OPMETER_METRIC_IGNORES_SITE },
            };
            let collector = C::create(&mut setup)?;
            *instance = Box::into_raw(Box::new(Instance { collector, slots: setup.slots, _notes: notes })).cast();
            Ok(())
        })
    }
}

unsafe extern "C" fn free<T>(boxed: *mut c_void) {
    // SAFETY: the host hands back, once, the box that `create` or `open_reader` made.
    unsafe {
        guard(std::ptr::null_mut(), || {
            drop(Box::from_raw(boxed.cast::<T>()));
            Ok(())
        });
    }
}

unsafe extern "C" fn open_reader<C: Collector>(
    instance: *mut c_void,
    reader: *mut *mut c_void,
    error: *mut OpmeterError,
) -> i32 {
    // SAFETY: `instance` came from `create`, and is only shared.
    unsafe {
        let instance = &*instance.cast::<Instance<C>>();
        guard(error, || {
            *reader =
                Box::into_raw(Box::new(Open { reader: instance.collector.reader()?, slots: instance.slots })).cast();
            Ok(())
        })
    }
}

unsafe extern "C" fn prepare<R: Reader>(reader: *mut c_void, pass: u32, error: *mut OpmeterError) -> i32 {
    // SAFETY: `reader` came from `open_reader`, and only this thread uses it.
    unsafe {
        let reader = &mut (*reader.cast::<Open<R>>()).reader;
        guard(error, || {
            if pass != OPMETER_PASS_NONE {
                return reader.prepare(pass);
            }
            reader.rest();
            Ok(())
        })
    }
}

/// For a reader with a quick read, this needs no stack frame until that fails.
unsafe extern "C" fn hook<R: Reader, const START: bool>(
    reader: *mut c_void,
    call: *const OpmeterCall,
    slots: *mut OpmeterSlot,
) -> i32 {
    #[inline(never)]
    unsafe extern "C" fn outlined_full_hook<R: Reader, const START: bool>(
        reader: *mut c_void,
        call: *const OpmeterCall,
        slots: *mut OpmeterSlot,
    ) -> i32 {
        // SAFETY: the arguments are the host's, for a hook.
        unsafe { full_hook::<R, START>(reader, call, slots) }
    }
    // SAFETY: `reader` came from `open_reader`, and only this thread uses it. The host gives one slot for each
    // declaration and a call that starts with its size, and `Slot` is a transparent wrapper of its record.
    unsafe {
        if !R::HAS_QUICK_READ {
            return full_hook::<R, START>(reader, call, slots);
        }
        let open = &mut *reader.cast::<Open<R>>();
        let own_slots = std::slice::from_raw_parts_mut(slots.cast::<Slot>(), open.slots);
        let read = || Call::from_raw(call).is_some_and(|call| open.reader.try_quick_read(&call, own_slots));
        if catch_panic(read).unwrap_or(false) {
            OPMETER_OK
        } else {
            outlined_full_hook::<R, START>(reader, call, slots)
        }
    }
}

#[inline(always)]
unsafe fn full_hook<R: Reader, const START: bool>(
    reader: *mut c_void,
    call: *const OpmeterCall,
    slots: *mut OpmeterSlot,
) -> i32 {
    // SAFETY: `reader` came from `open_reader`, and only this thread uses it. The host gives one slot for each
    // declaration and a call that starts with its size, and `Slot` is a transparent wrapper of its record.
    unsafe {
        // A record that is too short may not even have a buffer for the cause.
        let Some(call) = &Call::from_raw(call) else { return OPMETER_FAILED };
        let open = &mut *reader.cast::<Open<R>>();
        let slots = std::slice::from_raw_parts_mut(slots.cast::<Slot>(), open.slots);
        guard(call.raw().error, || if START { open.reader.start(call, slots) } else { open.reader.stop(call, slots) })
    }
}

unsafe extern "C" fn cancel<R: Reader>(reader: *mut c_void, call: *const OpmeterCall) {
    // SAFETY: `reader` came from `open_reader`, only this thread uses it, and the call starts with its size.
    unsafe {
        let Some(call) = Call::from_raw(call) else { return };
        guard(std::ptr::null_mut(), || {
            (*reader.cast::<Open<R>>()).reader.cancel(&call);
            Ok(())
        });
    }
}

unsafe extern "C" fn resolve<R: Reader>(
    reader: *mut c_void,
    rows: *const *mut OpmeterSlot,
    count: u64,
    error: *mut OpmeterError,
) -> i32 {
    // SAFETY: `reader` came from `open_reader`, and only this thread uses it. The host gives `count` rows that do
    // not overlap, each with one slot for each declaration.
    unsafe {
        let open = &mut *reader.cast::<Open<R>>();
        let row = |&row: &*mut OpmeterSlot| std::slice::from_raw_parts_mut(row.cast::<Slot>(), open.slots);
        let mut rows: Vec<_> = array(rows, count as usize).iter().map(row).collect();
        guard(error, || open.reader.resolve(&mut rows))
    }
}
