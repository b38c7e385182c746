//! What a recorder holds. `calls`, `runs`, `settle` and `probe` have its methods.

use super::log::Log;
use crate::fold::Folder;
use crate::limits::MAX_DEPTH;
use crate::lock::lock;
use crate::phase::PhaseName;
use crate::quiet::Window;
use crate::schedule::{Goal, ScheduledRun, WorkerCalls};
use crate::session::Session;
use crate::site::{CallDetails, ShapeCache, SiteData, SiteId};
use crate::stats::{Kept, PhaseId, ThreadStats};
use opmeter_sdk::abi::OpmeterSite;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A run that was begun on this thread and has not ended. Only the outermost is scheduled; the others are part of it.
pub(super) struct BegunRun {
    /// Unique on this recorder.
    pub serial: u64,
    /// The calls that were open when it began.
    pub open_calls: usize,
}

/// A run whose window has closed, and that waits for its outcome. Its last calls are still in the log.
pub(super) struct StoppedRun {
    pub run: ScheduledRun,
    /// Whether another thread was recording meanwhile.
    pub overlapped: bool,
    pub worker_calls: Option<WorkerCalls>,
    /// How long it took, if it was made with the hooks off.
    pub unprofiled_time: Option<Duration>,
}

/// How a call left the stack.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallEnd {
    Stopped,
    Cancelled,
}

/// Whether opmeter drives a loop on this thread.
#[derive(Clone, Copy)]
pub(super) enum Drive {
    No,
    /// Yes, and the next run will show which model and phase the goal is for.
    FromNextRun(Goal),
    Phase(PhaseId),
}

pub struct Recorder {
    pub(super) session: Arc<Session>,
    /// A copy of the session's, so that a hook need not follow the pointer.
    pub(super) session_id: u64,
    pub(super) log: Log,

    /// The site of each measured call that is open; null while the executor has not named it.
    pub(super) open_sites: [*const OpmeterSite; MAX_DEPTH],
    /// The calls that are open, unless their run is left out. Those past `MAX_DEPTH` stay part of their parent.
    pub(super) depth: usize,
    /// The calls that are open in a run that is left out.
    pub(super) skipped_calls: usize,
    /// A start at this depth or more leaves the fast path. It is zero unless collectors are being read.
    pub(super) start_limit: usize,
    /// A stop with this much in the log leaves the fast path. It is zero for a call outside a run.
    pub(super) log_limit: usize,
    pub(super) shapes: ShapeCache,

    /// What this thread is recording, if anything.
    pub(super) run: Option<ScheduledRun>,
    /// Held while `run` is.
    pub(super) window: Option<Window>,
    /// Outermost first.
    pub(super) begun_runs: Vec<BegunRun>,
    pub(super) last_serial: u64,
    /// The thread's phase when its open run began.
    pub(super) phase_at_start: PhaseName,
    /// `Session::times_switched_off` when its open run began.
    pub(super) switched_off_at_start: u64,
    /// Whether a run inside the open one has failed.
    pub(super) has_failed_inner_run: bool,
    /// Those of the latest run, where its adapter has said.
    pub(super) tokens: u64,
    pub(super) drive: Drive,
    /// When the open run began, if it is timed as an unprofiled one.
    pub(super) unprofiled_since: Option<Instant>,
    pub(super) stopped: Option<StoppedRun>,

    pub(super) folder: Folder,
    /// The details of the calls in the log, where the executor gives them.
    pub(super) logged_details: Vec<(SiteId, Arc<CallDetails>)>,
    pub(super) stats: Arc<Mutex<ThreadStats>>,
    /// The single calls of the open run.
    pub(super) staged_kept: Kept,
    /// Where calls are staged that belong to another thread's run.
    pub(super) worker_calls: Option<WorkerCalls>,
    /// The kernel's id of this thread.
    pub(super) thread: u64,
}

impl Recorder {
    pub fn new(session: Arc<Session>) -> Self {
        let stats = Arc::new(Mutex::new(ThreadStats::new(session.plan.columns.len())));
        lock(&session.stats).of_live_threads.push(Arc::clone(&stats));
        Self {
            log: Log::new(Arc::clone(&session)),
            session_id: session.id,
            session,
            open_sites: [std::ptr::null(); MAX_DEPTH],
            depth: 0,
            skipped_calls: 0,
            start_limit: 0,
            log_limit: 0,
            shapes: ShapeCache::default(),
            run: None,
            window: None,
            begun_runs: Vec::new(),
            last_serial: 0,
            phase_at_start: PhaseName::default(),
            switched_off_at_start: 0,
            has_failed_inner_run: false,
            tokens: 0,
            drive: Drive::No,
            unprofiled_since: None,
            stopped: None,
            folder: Folder::default(),
            logged_details: Vec::new(),
            stats,
            staged_kept: Kept::default(),
            worker_calls: None,
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u64,
        }
    }
}

/// The record that collectors see, of a site that the recorder's session interned.
#[inline(always)]
pub(super) fn record_of(site: *const SiteData) -> *const OpmeterSite {
    // SAFETY: a session keeps every site that it interned, and a recorder keeps its session.
    unsafe { &raw const (*site).abi }.cast()
}

/// The id in a record from `record_of`.
#[inline(always)]
pub(super) fn id_of(record: *const OpmeterSite) -> SiteId {
    // SAFETY: the record is not null, and lies in a site that the recorder's session keeps.
    SiteId(unsafe { (*record).id } as usize)
}
