//! A profiler with PyTorch's callbacks, and which one of a process gets the calls.

use crate::layers::Model;
use crate::layout::Layout;
use crate::library::{Callback, Handle, Scope, Shown, Torch};
use crate::links::Links;
use crate::switch::Switch;
use hashbrown::HashSet;
use opmeter_core::executor::{Counting, Devices, Executor, HookCost, Tensors};
use opmeter_core::{Config, PerProcess, Profiler, Result, Settings, fail, lock};
use opmeter_recording::{Held, Recorded};
use opmeter_sdk::Need;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

const PYTORCH: Executor = Executor {
    name: Some("pytorch"),
    devices: Devices::HostSide,
    hook_cost: HookCost::AddedToOurs { from: "PyTorch's RecordFunction" },
    counting: Counting::ByFormulaWithoutFlow,
    ..Executor::PLAIN
};
const UNREAD: &str = "the tensors of this PyTorch cannot be read; use a version that docs/pytorch.md lists";
const PYTORCH_BY_NAMES: Executor =
    Executor { tensors: Tensors::Hidden { why: UNREAD }, counting: Counting::Not { why: UNREAD }, ..PYTORCH };

/// What start-up has found out about this process's PyTorch.
pub struct Found {
    pub torch: &'static Torch,
    /// Or else what was not where it was looked for.
    pub layout: Result<Layout, &'static str>,
    /// The operators that PyTorch defines by calls of others.
    pub composites: HashSet<String>,
}

/// A profiler, with what its threads share.
pub struct Attached {
    pub profiler: Held,
    pub found: &'static Found,
    pub shown: Shown,
    /// Whether a collector of any pass wants to see tensors, and whether one wants their elements.
    pub may_need_tensors: bool,
    pub may_need_values: bool,
    pub switch: Mutex<Switch>,
    pub links: Mutex<Links>,
    /// That of the latest run, for threads that work for it.
    pub latest_model: Mutex<Option<&'static Model>>,
    /// The first that was called in a marked run. In such runs, only its layers do not start with their model's name.
    pub marked_model: OnceLock<&'static Model>,
    /// How many threads an operator could use in the latest run. Zero before the first.
    pub threads: AtomicI32,
    /// Whether a thread that has no runs has called operators, while another has had runs.
    pub has_side_thread: AtomicBool,
    /// Whether `torch.compile` had made kernels that make no record, before this profiler was attached.
    pub has_hidden_kernels: AtomicBool,
    /// The id of the process that made it.
    pub process: u32,
    number: u64,
    handles: Vec<Handle>,
}

/// Tells one time that a profiler became active from every other. It is never freed, so its address is never reused.
pub type Activation = Weak<Attached>;

#[derive(Default)]
struct Process {
    /// Null, or the activation of the last of `stack`.
    active: AtomicPtr<Activation>,
    profilers: Mutex<Profilers>,
}

#[derive(Default)]
struct Profilers {
    /// Those that Python still holds, whether they are attached or not.
    by_number: BTreeMap<u64, Arc<Attached>>,
    /// Those that are attached. Only the last gets calls.
    stack: Vec<Arc<Attached>>,
}

#[inline(always)]
fn process() -> &'static Process {
    static PROCESS: PerProcess<Process> = PerProcess::empty();
    PROCESS.get_or_make(Process::new)
}

/// That of the profiler which gets this process's calls.
#[inline(always)]
pub fn activation() -> Option<&'static Activation> {
    process().activation()
}

impl Process {
    /// A forked child goes on with a profiler of `opmeter record`, and with no other. It takes none of its parent's locks.
    fn new(parent: Option<&Self>) -> Self {
        let process = Self::default();
        if let Some(inherited) = parent.and_then(Self::activation).and_then(Weak::upgrade)
            && let Held::Recorded(recorded) = &inherited.profiler
        {
            let (profiler, handles) = (Held::Recorded(Arc::clone(recorded)), inherited.handles.clone());
            let own = Attached::new(profiler, inherited.found, inherited.shown, inherited.number, handles);
            process.push(own);
        }
        process
    }

    #[inline(always)]
    fn activation(&self) -> Option<&'static Activation> {
        // SAFETY: the pointer is null, or that of a box which was leaked.
        unsafe { self.active.load(Acquire).as_ref() }
    }

    fn push(&self, attached: Attached) {
        let (attached, mut profilers) = (Arc::new(attached), lock(&self.profilers));
        if let Some(covered) = profilers.stack.last() {
            for handle in lock(&covered.switch).replace_handles(Vec::new()) {
                (covered.found.torch.disable_callback)(handle);
            }
        }
        profilers.by_number.insert(attached.number, Arc::clone(&attached));
        profilers.stack.push(attached);
        self.activate_last(&profilers);
    }

    fn activate_last(&self, profilers: &Profilers) {
        let Some(last) = profilers.stack.last() else { return self.active.store(std::ptr::null_mut(), Release) };
        self.active.store(Box::into_raw(Box::new(Arc::downgrade(last))), Release);
        lock(&last.switch).replace_handles(last.handles.clone());
    }
}

fn may_need_tensors(profiler: &Profiler) -> bool {
    profiler.may_need(Need::Shapes) || profiler.may_need(Need::Values)
}

impl Attached {
    fn new(profiler: Held, found: &'static Found, shown: Shown, number: u64, handles: Vec<Handle>) -> Self {
        Self {
            may_need_tensors: may_need_tensors(&profiler),
            may_need_values: profiler.may_need(Need::Values),
            profiler,
            found,
            shown,
            switch: Mutex::new(Switch::new(found.torch)),
            links: Mutex::default(),
            latest_model: Mutex::default(),
            marked_model: OnceLock::new(),
            threads: AtomicI32::new(0),
            has_side_thread: AtomicBool::new(false),
            has_hidden_kernels: AtomicBool::new(false),
            process: std::process::id(),
            number,
            handles,
        }
    }

    /// Makes a profiler that gets all calls from now on, and returns its number. With no settings, it is one for
    /// `opmeter record`.
    pub fn attach(
        found: &'static Found,
        settings: Option<Settings>,
        callback: fn(Scope, Shown) -> Callback,
    ) -> Result<u64> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
        let executor = if found.layout.is_ok() { PYTORCH } else { PYTORCH_BY_NAMES };
        let profiler = match settings {
            Some(settings) => Held::Own(Profiler::for_executor(Config::resolved(settings), executor)?),
            None => Held::Recorded(Arc::new(Recorded::new(executor, None)?)),
        };
        let needs_outputs = profiler.counts_work() || may_need_tensors(&profiler);
        let shown = match found.layout {
            Ok(_) if needs_outputs => Shown::InputsAndOutputs,
            Ok(_) => Shown::Inputs,
            Err(missing) => {
                profiler.note(format!(
                    "rows have no shapes, devices or work, and backward rows no layers, because this PyTorch keeps {missing} in an unknown way"
                ));
                Shown::Name
            }
        };
        let mut handles = Vec::new();
        for scope in Scope::ALL {
            let shown = if scope == Scope::Range { Shown::Name } else { shown };
            handles.push((found.torch.add_global_callback)(callback(scope, shown)));
        }
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        process().push(Self::new(profiler, found, shown, number, handles));
        Ok(number)
    }

    /// The profiler with this number, unless it has been released or is another process's.
    pub fn numbered(number: u64) -> Result<Arc<Self>> {
        match lock(&process().profilers).by_number.get(&number) {
            Some(attached) => Ok(Arc::clone(attached)),
            None => fail!(Hook, "this process is a fork: only its parent was profiled"),
        }
    }

    /// Removes a profiler's callbacks. The one that it covered gets the calls again.
    pub fn detach(number: u64) {
        let mut profilers = lock(&process().profilers);
        let Some(place) = profilers.stack.iter().position(|attached| attached.number == number) else { return };
        let detached = profilers.stack.remove(place);
        lock(&detached.switch).replace_handles(Vec::new());
        for &handle in &detached.handles {
            (detached.found.torch.remove_callback)(handle);
        }
        if place == profilers.stack.len() {
            process().activate_last(&profilers);
        }
    }

    /// Forgets a profiler that has been detached.
    pub fn release(number: u64) {
        let released = lock(&process().profilers).by_number.remove(&number);
        // Outside the lock, since dropping a profiler calls its collectors.
        drop(released);
    }
}
