//! The host's side of the function table, for opmeter's core and for [`crate::testing`]. Not a public interface.

use crate::abi::*;
use crate::export::Entry;
pub use crate::ffi::{array, c_text, catch_panic, sized, text};
pub use crate::reading::{Decoder, ESTIMATED, Gap, INCOMPLETE, PlainDecoder, Reading, SIMULATED};
pub use crate::records::{OwnedNode, OwnedSite, SiteTexts, blank_call};
use std::any::Any;
use std::ffi::{c_char, c_void};
use std::panic::RefUnwindSafe;
use std::ptr::{from_ref, null_mut};
use std::sync::{Arc, Mutex, PoisonError};

/// The name of the thread that saves a recorded process's reports. Its work is not the program's.
pub const SAVER_THREAD: &str = "opmeter-saver";

/// The shortest descriptor ends after the required functions.
const DESCRIPTOR_MINIMUM: usize = std::mem::offset_of!(OpmeterDescriptor, destroy);

/// The most metrics that a collector may declare. Each takes a slot in every event of every thread's log.
const MAX_DECLARED: usize = 4096;
/// The most that it may declare when it is only asked for a list, which takes no slots.
const MAX_LISTED: usize = 65_536;

type Hook = unsafe extern "C" fn(*mut c_void, *const OpmeterCall, *mut OpmeterSlot) -> i32;

/// A checked descriptor.
#[derive(Clone)]
pub struct Plugin {
    /// The collector's name.
    pub name: String,
    /// One line about it.
    pub description: String,
    /// Each option's name, default and help.
    pub options: Vec<[String; 3]>,
    /// An `OPMETER_COST_`.
    pub cost: u32,
    table: OpmeterDescriptor,
    hooks: [Hook; 2],
    subject: Option<Subject>,
}

/// One of the collectors that a function table stands for. Only that table knows its type.
pub type Subject = Arc<dyn Any + Send + Sync + RefUnwindSafe>;

/// What `create` gets from a host whose one function table stands for many collectors, as that for Python does.
pub struct Seed {
    /// Which of them to create.
    pub subject: Subject,
    /// The options that the user set.
    pub options: Vec<(String, String)>,
}

// SAFETY: a descriptor is constant and lasts as long as the process.
unsafe impl Send for Plugin {}
// SAFETY: a descriptor is constant, so threads can share it.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Checks a linked-in collector.
    pub fn linked(entry: Entry) -> Result<Self, String> {
        // SAFETY: `entry!` made the descriptor.
        unsafe { Self::new(entry.descriptor()) }
    }

    /// A linked-in collector whose `create` gets a [`Seed`] with this subject.
    pub fn seeded(entry: Entry, subject: Subject) -> Result<Self, String> {
        Ok(Self { subject: Some(subject), ..Self::linked(entry)? })
    }

    /// Whether it came from [`Plugin::seeded`].
    pub fn is_seeded(&self) -> bool {
        self.subject.is_some()
    }

    /// The minor version of the ABI that it was built for.
    pub fn abi_minor(&self) -> u32 {
        self.table.abi_minor
    }

    /// Checks and copies a descriptor.
    ///
    /// # Safety
    /// `descriptor` is null or came from an entry function, whose library is never unloaded.
    pub unsafe fn new(descriptor: *const OpmeterDescriptor) -> Result<Self, String> {
        if descriptor.is_null() {
            return Err("its entry function returned a null descriptor".into());
        }
        // SAFETY: the caller's promise.
        let table = unsafe { sized(descriptor, DESCRIPTOR_MINIMUM) }
            .ok_or(format!("its descriptor's size is under the {DESCRIPTOR_MINIMUM} bytes that ABI 1.0 requires"))?;
        if table.abi_major != OPMETER_ABI_MAJOR {
            let (major, minor) = (table.abi_major, table.abi_minor);
            return Err(format!(
                "it was built for ABI {major}.{minor}, and this opmeter needs major version {OPMETER_ABI_MAJOR}"
            ));
        }
        let required = |name: &str| format!("its required function `{name}` is null");
        table.create.ok_or_else(|| required("create"))?;
        let hooks = [table.start.ok_or_else(|| required("start"))?, table.stop.ok_or_else(|| required("stop"))?];
        // SAFETY: a descriptor's text and options last as long as it does.
        unsafe {
            let option = |&option: &*const OpmeterOption| {
                let option = sized(option, 32).ok_or("one of its options is null or too short")?;
                Ok([option.name, option.default_value, option.help].map(|field| text(field).into_owned()))
            };
            let options =
                array(table.options, table.option_count as usize).iter().map(option).collect::<Result<_, &str>>()?;
            let [name, description] = [table.name, table.description].map(|field| text(field).into_owned());
            if name.is_empty() {
                return Err("its descriptor has no name".into());
            }
            let cost = if table.cost == 0 { OPMETER_COST_SYSCALL } else { table.cost };
            Ok(Self { name, description, options, cost, table, hooks, subject: None })
        }
    }

    /// Makes an instance. `names` are metrics with their sets, and `options` the keys that the user set.
    pub fn create(
        &self,
        names: &[(String, u32)],
        options: &[(String, String)],
        flags: u32,
    ) -> Result<Instance, String> {
        let value = |[name, default, _]: &[String; 3]| {
            c_text(options.iter().find(|(key, _)| key == name).map_or(default, |set| &set.1))
        };
        let values: Vec<_> = self.options.iter().map(value).collect();
        let (texts, sets): (Vec<_>, Vec<_>) = names.iter().map(|(name, set)| (c_text(name), *set)).unzip();
        let [names, values] = [&texts, &values].map(|list| list.iter().map(|text| text.as_ptr()).collect::<Vec<_>>());
        let request = OpmeterRequest {
            size: size_of::<OpmeterRequest>() as u64,
            names: names.as_ptr(),
            sets: sets.as_ptr(),
            option_values: values.as_ptr(),
            name_count: names.len() as u32,
            flags,
        };
        let limit = if flags & OPMETER_REQUEST_LIST != 0 { MAX_LISTED } else { MAX_DECLARED };
        let inbox = Arc::new(Mutex::new(Inbox { limit, metrics: Vec::new(), notes: Vec::new() }));
        let context = Arc::as_ptr(&inbox).cast_mut().cast();
        let host = Arc::new(OpmeterHost { size: size_of::<OpmeterHost>() as u64, context, declare, note });
        let seed = self.subject.clone().map(|subject| Seed { subject, options: options.to_vec() });
        let mut raw = seed.as_ref().map_or(null_mut(), |seed| from_ref(seed).cast_mut().cast());
        let mut error = OpmeterError::default();
        // SAFETY: every record outlives the call, and the instance keeps the host's callbacks.
        let status = self.table.create.map(|create| unsafe { create(&*host, &request, &mut raw, &mut error) });
        checked(status, &mut error)?;
        let mut instance = Instance { plugin: self.clone(), metrics: Vec::new(), raw, inbox, _host: host };
        let declared = std::mem::take(&mut instance.inbox().metrics);
        if declared.len() > limit {
            return Err(format!(
                "it declares more metrics than the limit of {limit}; it should declare only those that are asked for"
            ));
        }
        instance.metrics = declared.into_iter().collect::<Result<_, _>>()?;
        check_declarations(&instance.metrics)?;
        Ok(instance)
    }
}

// SAFETY: the callbacks lock what `context` points to.
unsafe impl Send for OpmeterHost {}
// SAFETY: the record is never changed, and its callbacks lock what `context` points to.
unsafe impl Sync for OpmeterHost {}

/// The host's copy of a metric's declaration.
#[derive(Clone)]
#[allow(missing_docs, reason = "the fields are those of `OpmeterMetric`")]
pub struct Declared {
    pub name: String,
    pub unit: String,
    pub description: String,
    pub unavailable: Option<String>,
    pub resource: Option<String>,
    pub aggregation: u32,
    pub scope: u32,
    pub flags: u32,
    pub needs: u32,
    pub pass: u32,
    pub decoder: Decoder,
    last_helper: u32,
}

impl Declared {
    /// Whether it has an `OPMETER_METRIC_` flag.
    pub fn is(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    unsafe fn copy(metric: *const OpmeterMetric, slot: usize) -> Result<Self, String> {
        // SAFETY: the plugin passes a true record, whose text lasts for the callback.
        let raw = unsafe { sized(metric, 104) }.ok_or("it declares a metric whose record is null or too short")?;
        // SAFETY: each text of the record is null or ends with a zero byte, and lasts for the callback.
        let owned = |field: *const c_char| (!field.is_null()).then(|| unsafe { text(field) }.into_owned());
        let name = owned(raw.name).filter(|name| !name.is_empty()).ok_or("it declares a metric with no name")?;
        if !(raw.scale.is_finite() && raw.scale >= 0.0) {
            return Err(format!("its metric `{name}` has the scale {}", raw.scale));
        }
        let known = raw.kind <= OPMETER_KIND_VALUE
            && raw.numeric_type <= OPMETER_TYPE_F64
            && raw.aggregation <= OPMETER_AGGREGATE_MEAN
            && raw.scope <= OPMETER_SCOPE_SYSTEM
            && raw.needs < 2 * OPMETER_NEEDS_OWN_PASS;
        let too_new = || {
            (!known)
                .then(|| "it has a kind, type, scope or need that this opmeter does not know; upgrade opmeter".into())
        };
        Ok(Self {
            name,
            unit: owned(raw.unit).unwrap_or("count".into()),
            description: owned(raw.description).unwrap_or_default(),
            unavailable: owned(raw.unavailable).or_else(too_new),
            resource: owned(raw.resource),
            aggregation: raw.aggregation,
            scope: raw.scope,
            flags: raw.flags,
            needs: raw.needs,
            pass: raw.pass,
            decoder: Decoder::new(&raw, slot),
            last_helper: raw.enabled_slot.max(raw.running_slot),
        })
    }
}

fn check_declarations(metrics: &[Declared]) -> Result<(), String> {
    let mut seen = std::collections::HashSet::new();
    for metric in metrics.iter().filter(|metric| !metric.is(OPMETER_METRIC_HELPER)) {
        if !seen.insert(metric.name.to_ascii_lowercase()) {
            return Err(format!("it declares the metric `{}` twice", metric.name));
        }
        if metric.last_helper as usize > metrics.len() {
            return Err(format!("its metric `{}` names an enabled or running slot that was not declared", metric.name));
        }
    }
    Ok(())
}

/// What a collector has sent through the host's callbacks.
struct Inbox {
    /// Only one declaration past this many is kept, which is enough to refuse the collector.
    limit: usize,
    metrics: Vec<Result<Declared, String>>,
    notes: Vec<String>,
}

unsafe extern "C" fn declare(context: *mut c_void, metric: *const OpmeterMetric) {
    // SAFETY: `context` is the instance's inbox, and the record is the plugin's promise.
    unsafe {
        if let Ok(mut inbox) = (*context.cast::<Mutex<Inbox>>()).lock()
            && inbox.metrics.len() <= inbox.limit
        {
            let slot = inbox.metrics.len();
            inbox.metrics.push(Declared::copy(metric, slot));
        }
    }
}

unsafe extern "C" fn note(context: *mut c_void, note: *const c_char) {
    // SAFETY: `context` is the instance's inbox, and the plugin passes C text.
    let (inbox, note) = unsafe { (&*context.cast::<Mutex<Inbox>>(), text(note).into_owned()) };
    if let Ok(mut inbox) = inbox.lock()
        && inbox.notes.len() < 32
        && !inbox.notes.contains(&note)
    {
        inbox.notes.push(note);
    }
}

/// `status` is `None` for a function that the plugin does not have.
fn checked(status: Option<i32>, error: &mut OpmeterError) -> Result<(), String> {
    if status.is_none_or(|status| status == OPMETER_OK) { Ok(()) } else { Err(error.take()) }
}

/// A created collector.
pub struct Instance {
    /// Its descriptor.
    pub plugin: Plugin,
    /// One declaration for each slot.
    pub metrics: Vec<Declared>,
    raw: *mut c_void,
    inbox: Arc<Mutex<Inbox>>,
    _host: Arc<OpmeterHost>,
}

// SAFETY: the ABI lets any thread open readers on an instance, and destroy it.
unsafe impl Send for Instance {}
// SAFETY: the ABI lets several threads open readers on an instance at once.
unsafe impl Sync for Instance {}

impl Instance {
    fn inbox(&self) -> std::sync::MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The notes that it has added so far.
    pub fn notes(&self) -> Vec<String> {
        self.inbox().notes.clone()
    }

    /// Opens the calling thread's reader.
    pub fn open(self: &Arc<Self>) -> Result<OpenReader, String> {
        let (mut raw, mut error) = (self.raw, OpmeterError::default());
        // SAFETY: the instance is alive.
        let status = self.plugin.table.open_reader.map(|open| unsafe { open(self.raw, &mut raw, &mut error) });
        checked(status, &mut error)?;
        Ok(OpenReader { raw, instance: Arc::clone(self) })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(destroy) = self.plugin.table.destroy {
            // SAFETY: each reader holds the instance, so none is left.
            unsafe { destroy(self.raw) }
        }
    }
}

/// A reader's `start` or `stop`.
#[derive(Clone, Copy)]
pub struct BoundHook(Hook, *mut c_void);

impl BoundHook {
    /// A hook that does nothing.
    pub const NOTHING: Self = {
        extern "C" fn nothing(_: *mut c_void, _: *const OpmeterCall, _: *mut OpmeterSlot) -> i32 {
            OPMETER_OK
        }
        Self(nothing, null_mut())
    };

    /// Says whether it succeeded.
    ///
    /// # Safety
    /// The reader is open, `call` is a true record, and `slots` has one slot for each declaration.
    #[inline(always)]
    pub unsafe fn call(&self, call: &OpmeterCall1_1, slots: *mut OpmeterSlot) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.0(self.1, from_ref(call).cast(), slots) == OPMETER_OK }
    }
}

/// One thread's reader. It cannot leave that thread.
pub struct OpenReader {
    raw: *mut c_void,
    instance: Arc<Instance>,
}

impl OpenReader {
    /// Selects one of the collector's passes.
    pub fn prepare(&self, pass: u32) -> Result<(), String> {
        let mut error = OpmeterError::default();
        // SAFETY: the reader is open, on its own thread.
        let status = self.instance.plugin.table.prepare.map(|prepare| unsafe { prepare(self.raw, pass, &mut error) });
        checked(status, &mut error)
    }

    /// Its `start` and its `stop`.
    pub fn hooks(&self) -> [BoundHook; 2] {
        self.instance.plugin.hooks.map(|hook| BoundHook(hook, self.raw))
    }

    /// Says that the innermost open call will get no stop.
    ///
    /// # Safety
    /// `call` is a true record.
    pub unsafe fn cancel(&self, call: &OpmeterCall1_1) {
        if let Some(cancel) = self.instance.plugin.table.cancel {
            // SAFETY: the caller's promise.
            unsafe { cancel(self.raw, from_ref(call).cast()) }
        }
    }

    /// Has the collector fill in those of `rows` that hold a pending slot.
    pub fn resolve<'a>(&self, rows: impl Iterator<Item = &'a mut [OpmeterSlot]>) -> Result<(), String> {
        let Some(resolve) = self.instance.plugin.table.resolve else { return Ok(()) };
        let slots = self.instance.metrics.len();
        let pending = rows.filter(|row| row[..slots].iter().any(|slot| slot.state == OPMETER_SLOT_PENDING));
        let rows: Vec<_> = pending.map(|row| row.as_mut_ptr()).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let mut error = OpmeterError::default();
        // SAFETY: each row is borrowed, and has one slot for each declaration.
        checked(Some(unsafe { resolve(self.raw, rows.as_ptr(), rows.len() as u64, &mut error) }), &mut error)
    }
}

impl Drop for OpenReader {
    fn drop(&mut self) {
        let table = &self.instance.plugin.table;
        if let (Some(_), Some(close)) = (table.open_reader, table.close_reader) {
            // SAFETY: the reader came from `open_reader`, and is not used again.
            unsafe { close(self.raw) }
        }
    }
}
