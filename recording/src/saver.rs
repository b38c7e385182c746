//! The thread that saves a process's profilers: every second, and before a signal ends the process.

use crate::folder::{Folder, Part};
use opmeter_core::{Detail, PerProcess, Profiler, lock};
use opmeter_job::check_files_were_written;
use opmeter_sdk::host::{SAVER_THREAD, catch_panic};
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, OnceLock, mpsc};
use std::thread::Thread;
use std::time::Duration;

/// How long the saver sleeps between saves.
pub const SAVE_PERIOD: Duration = Duration::from_secs(1);

pub static SAVER: PerProcess<Saver> = PerProcess::empty();
/// Held through each save, and through each fork, so that a child inherits no lock from the saver.
static IS_BUSY: AtomicBool = AtomicBool::new(false);

pub struct Saver {
    folder: Folder,
    saves_periodically: bool,
    entries: Mutex<Vec<Entry>>,
    /// `None` if it could not be started.
    thread: OnceLock<Option<Running>>,
    /// Whether the process is about to end, so that any save may be its last.
    is_ending: AtomicBool,
    /// The signal that is to end the process once all is saved, or zero.
    fatal_signal: AtomicI32,
}

struct Running {
    thread: Thread,
    cpu_clock: libc::clockid_t,
}

struct Entry {
    profiler: Arc<Profiler>,
    number: u64,
    cause_of_unseen: Option<&'static str>,
    /// What its file holds.
    saved: Option<State>,
}

#[derive(Clone, Copy, PartialEq)]
struct State {
    progress: u64,
    is_final: bool,
}

/// Nanoseconds on a clock. A signal handler may call it.
pub fn now(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one record.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A number that is greater than all before it, in any process of this machine.
pub fn serial_number() -> u64 {
    now(libc::CLOCK_MONOTONIC)
}

extern "C" fn become_busy() {
    while IS_BUSY.swap(true, SeqCst) {
        std::thread::sleep(Duration::from_millis(2));
    }
}

extern "C" fn become_free() {
    IS_BUSY.store(false, SeqCst);
}

extern "C" fn save_at_exit() {
    if let Some(saver) = SAVER.get() {
        saver.set_ending(true);
    }
}

/// Ends the process as this signal does by default. A signal handler may call it.
pub fn die_of(signal: i32) {
    // SAFETY: these calls only change how this process takes one signal, and then send it.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(signal);
    }
}

impl Saver {
    /// This process's, with its thread started.
    pub fn get(folder: &Folder, saves_periodically: bool) -> &'static Self {
        static HOOKS: Once = Once::new();
        // SAFETY: the functions last as long as the process, and those for a fork touch only an atomic.
        HOOKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(become_busy), Some(become_free), Some(become_free));
            libc::atexit(save_at_exit);
        });
        let saver = SAVER.get_or_make(|_| Self {
            folder: folder.clone(),
            saves_periodically,
            entries: Mutex::default(),
            thread: OnceLock::new(),
            is_ending: AtomicBool::new(false),
            fatal_signal: AtomicI32::new(0),
        });
        saver.thread.get_or_init(|| saver.start());
        saver
    }

    /// The thread starts with every signal blocked, so that it never takes one that is meant for the program.
    fn start(&'static self) -> Option<Running> {
        let (has_name, wait_for_name) = mpsc::channel();
        let work = move || {
            let _ = has_name.send(());
            self.serve();
        };
        let mut cpu_clock = 0;
        // SAFETY: the sets are filled before they are read, and the thread is alive when its clock is asked for.
        let thread = unsafe {
            let [mut all, mut before] = std::mem::zeroed::<[libc::sigset_t; 2]>();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let spawned = std::thread::Builder::new().name(SAVER_THREAD.into()).spawn(work);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            let spawned = spawned.ok()?;
            libc::pthread_getcpuclockid(spawned.as_pthread_t(), &mut cpu_clock);
            spawned.thread().clone()
        };
        // Collectors leave the thread out by its name, which it gives itself.
        wait_for_name.recv().ok()?;
        Some(Running { thread, cpu_clock })
    }

    fn serve(&self) {
        loop {
            std::thread::park_timeout(SAVE_PERIOD);
            match self.fatal_signal.load(SeqCst) {
                0 if self.saves_periodically => self.save(),
                0 => (),
                signal => {
                    self.set_ending(true);
                    die_of(signal);
                }
            }
        }
    }

    /// Has the thread save everything and then end the process. Returns the clock of its CPU time, or `None` if there
    /// is no thread. A signal handler may call it.
    pub fn end_process_with(&self, signal: i32) -> Option<libc::clockid_t> {
        let running = self.thread.get()?.as_ref()?;
        let _ = self.fatal_signal.compare_exchange(0, signal, SeqCst, SeqCst);
        running.thread.unpark();
        Some(running.cpu_clock)
    }

    /// Saves it at once too, so that it is known to be missing if the process is killed.
    pub fn add(&self, profiler: &Arc<Profiler>, cause_of_unseen: Option<&'static str>) {
        let mut entry = Entry { profiler: Arc::clone(profiler), number: serial_number(), cause_of_unseen, saved: None };
        self.save_one(&mut entry, false);
        lock(&self.entries).push(entry);
    }

    /// Says whether the process is about to end, and saves that with all that it has measured.
    pub fn set_ending(&self, is_ending: bool) {
        self.is_ending.store(is_ending, SeqCst);
        self.save();
    }

    fn save(&self) {
        become_busy();
        let is_final = self.is_ending.load(SeqCst);
        // Nothing can be done about a panic here, and the report says that runs may be missing.
        let _ = catch_panic(|| {
            for entry in lock(&self.entries).iter_mut() {
                self.save_one(entry, is_final);
            }
        });
        become_free();
    }

    fn save_one(&self, entry: &mut Entry, is_final: bool) {
        let state = State { progress: entry.profiler.progress(), is_final };
        if entry.saved == Some(state) {
            return;
        }
        if let Err(why) = check_files_were_written(&entry.profiler) {
            let _ = self.folder.write_problem(entry.number, &why.to_string());
        }
        // Single calls can take a hundred megabytes, so they are saved only once.
        let report = entry.profiler.report_in(Detail { has_kept_calls: is_final, is_mergeable: true });
        let cause_of_unseen = entry.cause_of_unseen.map(String::from);
        let part = Part { process: std::process::id(), is_final, cause_of_unseen, report };
        match self.folder.write_part(entry.number, &part) {
            Ok(()) => entry.saved = Some(state),
            // `opmeter record` has ended, and this process runs on with nobody to read its reports.
            Err(why) if why.kind() == std::io::ErrorKind::NotFound => entry.profiler.set_enabled(false),
            // The folder has the cause, and the next save tries again.
            Err(_) => (),
        }
    }
}
