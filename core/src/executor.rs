//! What an executor tells the core about itself, once, when it makes a profiler.

/// What an executor can do. The core adapts to this declaration, and knows nothing else about the executor.
///
/// ```
/// use opmeter_core::executor::{Executor, Tensors};
/// use opmeter_core::{Config, Profiler};
///
/// const MINE: Executor =
///     Executor { name: Some("mine"), tensors: Tensors::Hidden { why: "it has no tensors" }, ..Executor::PLAIN };
/// let profiler = Profiler::for_executor(Config::new(), MINE)?;
/// assert_eq!(profiler.report().configuration["executor"], "mine");
/// # Ok::<(), opmeter_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Executor {
    /// For the report's configuration.
    pub name: Option<&'static str>,
    /// When it names a call.
    pub naming: Naming,
    /// Which tensors it shows.
    pub tensors: Tensors,
    /// What the values of a call on another device hold.
    pub devices: Devices,
    /// What a hook costs.
    pub hook_cost: HookCost,
    /// What a run with no call in it means.
    pub empty_run: EmptyRun,
    /// How the work of a call is known.
    pub counting: Counting,
    /// What is measured when the user names no metric.
    pub defaults: Defaults,
}

impl Executor {
    /// The declaration of a user's own executor, which the others start from.
    pub const PLAIN: Self = Self {
        name: None,
        naming: Naming::AtStart,
        tensors: Tensors::Shown,
        devices: Devices::Unknown,
        hook_cost: HookCost::OnlyOurs,
        empty_run: EmptyRun::Counts,
        counting: Counting::Not { why: "this executor does not say what work its calls do" },
        defaults: Defaults::All,
    };
}

/// The device of a call that runs on the CPU.
pub const HOST_DEVICE: &str = "cpu0";

/// When an executor says which site a call is from. The hooks are calibrated in the same way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Naming {
    /// Before the call.
    AtStart,
    /// Only after it, through `Profiler::stop_as`.
    AtStop,
}

/// Which of a call's tensors collectors get to see.
#[derive(Clone, Copy, Debug)]
pub enum Tensors {
    /// All of them.
    Shown,
    /// Not all. A profile whose metrics need shapes gets a note.
    Partly {
        /// The note: which are left out, and what that does to the values.
        caveat: &'static str,
    },
    /// None. Metrics that need them are unavailable.
    Hidden {
        /// The cause and the remedy.
        why: &'static str,
    },
}

/// What an executor does about a call whose device is not [`HOST_DEVICE`]. Each such device gets a note.
#[derive(Clone, Copy, Debug)]
pub enum Devices {
    /// The executor does not say, and there is no note.
    Unknown,
    /// It waits for the device before each hook.
    Fenced {
        /// How, as in "TVM's stream sync".
        with: &'static str,
    },
    /// It does not wait, so values are only what the host spent.
    HostSide,
}

/// What is in a call's window besides the operator.
#[derive(Clone, Copy, Debug)]
pub enum HookCost {
    /// Only opmeter's hooks, which the core calibrates.
    OnlyOurs,
    /// The executor's own bookkeeping too. There is a note until its adapter calls `Profiler::calibrated`.
    AlsoItsOwn {
        /// What adds the cost, as in "ONNX Runtime's own profiler".
        from: &'static str,
    },
    /// The same, where the adapter gives only what the executor adds. The core's own calibration follows a run, and so
    /// has the cost of reading counters of the executor's threads while they spin.
    AddedToOurs {
        /// What adds the cost.
        from: &'static str,
    },
}

/// How the operations and bytes of a call are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counting {
    /// The adapter states them, and the flow of each model.
    ByFormula,
    /// The adapter states them, but does not learn how long each output is needed.
    ByFormulaWithoutFlow,
    /// The adapter states them, for operators that are measured alone.
    ByFormulaAlone,
    /// The user gave them, so they are shown whichever metrics are named.
    ByUser,
    /// They are not.
    Not {
        /// The cause and the remedy.
        why: &'static str,
    },
}

impl Counting {
    /// Whether the adapter states the work of calls in whole runs, so that findings can be made about those.
    pub(crate) fn is_of_runs(self) -> bool {
        matches!(self, Self::ByFormula | Self::ByFormulaWithoutFlow)
    }
}

/// Which collectors add their default metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defaults {
    /// All of them.
    All,
    /// The user's own, and of the bundled ones only those that read a clock. It is for an executor with short calls
    /// on spinning threads, whose counters can be read only by interrupting each.
    WithoutBundledCounters,
}

/// What a run that ends with no call means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EmptyRun {
    /// The model did nothing, and the run counts.
    Counts,
    /// Every model makes calls, so the hook was not called. The run is accounted for as unseen.
    HookWasOff,
}
