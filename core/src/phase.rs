//! The phase that each thread is in. A run takes the phase that its thread has when it begins.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

/// The name of a thread's phase, which is cheap to copy and to keep. It is empty outside any phase.
#[derive(Clone, Default, PartialEq)]
pub struct PhaseName(Option<Rc<str>>);

impl PhaseName {
    fn new(name: &str) -> Self {
        Self((!name.is_empty()).then(|| name.into()))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or("")
    }
}

struct Entered {
    guard_id: u64,
    name: PhaseName,
}

#[derive(Default)]
struct ThreadPhases {
    /// From [`set_phase`]. It holds while no guard is alive.
    set: PhaseName,
    /// One for each guard that is alive, oldest first.
    entered: Vec<Entered>,
    guards_made: u64,
}

// While a thread exits this may be gone already, and the thread is then in no phase.
thread_local!(static PHASES: RefCell<ThreadPhases> = RefCell::default());

/// Keeps its thread in a phase until it is dropped. Get one from [`phase`].
#[must_use = "the phase ends when this is dropped; write `let _phase = ...`"]
pub struct PhaseGuard {
    id: u64,
    _same_thread: PhantomData<*const ()>,
}

/// Puts the runs that this thread begins, under any profiler, into a phase of this name, until the guard is dropped.
///
/// Each model's phases get their own warm-up, passes, rows and totals. Inside another phase, the inner name is used.
///
/// ```
/// # use opmeter_core as opmeter;
/// let profiler = opmeter::Profiler::new(opmeter::Config::new())?;
/// {
///     let _phase = opmeter::phase("decode");
///     profiler.begin_run().end();
/// }
/// assert_eq!(profiler.report().phases[0].phase, "decode");
/// # Ok::<(), opmeter::Error>(())
/// ```
pub fn phase(name: &str) -> PhaseGuard {
    let id = PHASES.try_with(|phases| {
        let mut phases = phases.borrow_mut();
        phases.guards_made += 1;
        let guard_id = phases.guards_made;
        phases.entered.push(Entered { guard_id, name: PhaseName::new(name) });
        guard_id
    });
    PhaseGuard { id: id.unwrap_or(0), _same_thread: PhantomData }
}

impl Drop for PhaseGuard {
    fn drop(&mut self) {
        // By id, because guards need not be dropped in order.
        let _ = PHASES.try_with(|phases| phases.borrow_mut().entered.retain(|entered| entered.guard_id != self.id));
    }
}

/// Sets this thread's phase from now on, for languages that cannot hold a guard. An empty name is no phase.
pub fn set_phase(name: &str) {
    let _ = PHASES.try_with(|phases| phases.borrow_mut().set = PhaseName::new(name));
}

/// The phase that a run would get if this thread began one now.
pub fn current_phase() -> PhaseName {
    let current = PHASES.try_with(|phases| {
        let phases = phases.borrow();
        phases.entered.last().map_or(&phases.set, |innermost| &innermost.name).clone()
    });
    current.unwrap_or_default()
}
