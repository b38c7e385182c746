//! The profilers of a recorded process. Its sessions, VMs and modules share them, so that a thousand cost no more than one.

use crate::folder::{Folder, Instructions, Part, VARIABLE};
use crate::saver::{SAVER, Saver, serial_number};
use crate::signals::guard_fatal_signals;
use crate::unit::Unit;
use opmeter_core::executor::Executor;
use opmeter_core::{Config, PerProcess, Profiler, Report, Result, fail, lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

/// How many sessions of one model get a report each from a script. Later ones are part of the last.
const MOST_COPIES: u64 = 100;

struct Recording {
    folder: Folder,
    instructions: Instructions,
}

static RECORDING: OnceLock<Recording> = OnceLock::new();

fn recording() -> Result<&'static Recording> {
    if let Some(recording) = RECORDING.get() {
        return Ok(recording);
    }
    let Some(path) = std::env::var_os(VARIABLE) else { fail!(Hook, "this process is not being recorded") };
    let folder = Folder(path.into());
    let instructions = folder.instructions()?;
    let (ours, theirs) = (env!("CARGO_PKG_VERSION"), &instructions.version);
    if ours != theirs {
        fail!(
            Hook,
            "it has opmeter {ours}, and is being recorded by {theirs}; install the same version in both places"
        );
    }
    Ok(RECORDING.get_or_init(|| Recording { folder, instructions }))
}

/// What `opmeter record` has asked of this process.
pub fn instructions() -> Result<&'static Instructions> {
    Ok(&recording()?.instructions)
}

/// Tells the user, once the command has ended, what could not be profiled.
pub fn add_problem(text: &str) {
    let known = RECORDING.get().map(|recording| recording.folder.clone());
    if let Some(folder) = known.or_else(|| Some(Folder(std::env::var_os(VARIABLE)?.into()))) {
        // With the folder gone, nobody is left to tell.
        let _ = folder.write_problem(serial_number(), text);
    }
}

/// Saves all that this process has measured, with whether it is about to end. After a failed `exec` it is not.
pub fn set_ending(is_ending: bool) {
    if let Some(saver) = SAVER.get() {
        saver.set_ending(is_ending);
    }
}

/// Saves the report of a profiler on another machine, whose models are all of the unit with this suffix.
pub fn add_remote_report(mut report: Report, suffix: &str) -> Result<()> {
    for phase in &mut report.phases {
        phase.model += suffix;
    }
    let part = Part { process: std::process::id(), is_final: true, cause_of_unseen: None, report };
    match recording()?.folder.write_part(serial_number(), &part) {
        Ok(()) => Ok(()),
        Err(why) => fail!(Io, "cannot save the report of a remote VM: {why}"),
    }
}

/// What is known of the units of one description in this process.
struct Claimed {
    copy: u64,
    made_at: u64,
}

/// What to put at the end of each model name of a new session, VM or module. Those with the same description are one model.
pub fn claim_unit(description: &str) -> Result<String> {
    static CLAIMED: PerProcess<Mutex<HashMap<String, Claimed>>> = PerProcess::empty();
    let is_script = instructions()?.parent_of_script == Some(std::os::unix::process::parent_id());
    let mut all = lock(CLAIMED.get_or_make(|_| Mutex::default()));
    let claimed = all.entry(description.into()).or_insert(Claimed { copy: 0, made_at: 0 });
    if claimed.copy == 0 || is_script && claimed.copy < MOST_COPIES {
        *claimed = Claimed { copy: claimed.copy + 1, made_at: serial_number() };
    }
    Ok(Unit { description: description.into(), copy: claimed.copy }.suffix(claimed.made_at))
}

/// A profiler that is saved for `opmeter record`. In a forked child it is a new one, so that the child can go on
/// with its parent's sessions.
pub struct Recorded {
    recording: &'static Recording,
    executor: Executor,
    cause_of_unseen: Option<&'static str>,
    /// The profiler from before any fork.
    first: Arc<Profiler>,
    current: PerProcess<Arc<Profiler>>,
}

impl Recorded {
    /// `cause_of_unseen` is what to tell the user if runs go unseen.
    pub fn new(executor: Executor, cause_of_unseen: Option<&'static str>) -> Result<Self> {
        let recording = recording()?;
        let first =
            Arc::new(Profiler::for_executor(Config::resolved(recording.instructions.settings.clone()), executor)?);
        let recorded = Self { recording, executor, cause_of_unseen, first, current: PerProcess::empty() };
        recorded.current.get_or_make(|_| recorded.saved(Arc::clone(&recorded.first)));
        Ok(recorded)
    }

    fn saved(&self, profiler: Arc<Profiler>) -> Arc<Profiler> {
        let Recording { folder, instructions } = self.recording;
        Saver::get(folder, instructions.saves_periodically).add(&profiler, self.cause_of_unseen);
        guard_fatal_signals();
        profiler
    }

    /// If no new profiler can be made, the parent's stays, and does nothing in this process.
    #[cold]
    fn after_fork(&self, parents: &Arc<Profiler>) -> Arc<Profiler> {
        match Profiler::for_executor(Config::resolved(self.recording.instructions.settings.clone()), self.executor) {
            Ok(profiler) => {
                profiler.continue_from(parents);
                self.saved(Arc::new(profiler))
            }
            Err(why) => {
                add_problem(&format!("a forked process was not profiled: {why}"));
                Arc::clone(parents)
            }
        }
    }
}

/// An adapter's profiler.
pub enum Held {
    /// One that its user asks for reports.
    Own(Profiler),
    /// One that is saved for `opmeter record`.
    Recorded(Arc<Recorded>),
}

impl std::ops::Deref for Held {
    type Target = Profiler;

    #[inline(always)]
    fn deref(&self) -> &Profiler {
        match self {
            Self::Own(profiler) => profiler,
            Self::Recorded(recorded) => {
                recorded.current.get_or_make(|parents| recorded.after_fork(parents.unwrap_or(&recorded.first)))
            }
        }
    }
}
