//! What the operating system knows about the process. None of it needs `perf_event_open`.

mod cpu_clock;
mod peak;
mod proc_file;

use cpu_clock::CpuClock;
use opmeter_sdk::{Aggregation, Call, Collector, Metric, Need, Reader, Result, Scope, Setup, Slot};
use peak::PeakReader;
use proc_file::ProcFile;
use std::fs::File;

const METRICS: [Metric<'static>; 8] = [
    Metric::counter("os.cpu-time", "ns", "Time on a CPU, of all threads"),
    Metric::counter("os.page-faults", "count", "Minor and major page faults"),
    Metric::counter("os.context-switches", "count", "Voluntary and forced context switches"),
    Metric::gauge("os.resident-growth", "bytes", "Change in resident memory"),
    Metric::gauge("os.heap-growth", "bytes", "Change in the memory taken from malloc"),
    Metric::counter("os.read-bytes", "bytes", "Bytes read by system calls, from the cache or not"),
    Metric::counter("os.written-bytes", "bytes", "Bytes written by system calls"),
    // It has malloc give its free memory back before each call, which would slow the call that other metrics measure.
    Metric::value("os.peak-memory", "bytes", "The most that resident memory was above its start")
        .aggregation(Aggregation::Max)
        .needs(Need::OwnPass)
        .pass(PEAK_PASS),
];
const CPU_TIME: usize = 0;
const FAULTS: usize = 1;
const SWITCHES: usize = 2;
const RESIDENT: usize = 3;
const HEAP: usize = 4;
const READ: usize = 5;
const WRITTEN: usize = 6;
const PEAK: usize = 7;
const PEAK_PASS: u32 = 1;

const STATM: &str = "/proc/self/statm";
const IO: &str = "/proc/self/io";

/// The `os` collector. It reads only what the chosen metrics need.
pub struct Os([bool; 8]);

/// One thread's open files.
pub struct OsReader {
    wanted: [bool; 8],
    cpu_clock: Option<CpuClock>,
    statm: Option<ProcFile>,
    io: Option<ProcFile>,
    heap: Option<Mallinfo>,
    page_size: u64,
    /// What this reader has itself read from those files, which the kernel counts too.
    own_bytes: u64,
    /// While the pass is that of `os.peak-memory`.
    peak: Option<PeakReader>,
}

type Mallinfo = unsafe extern "C" fn() -> libc::mallinfo2;

impl Collector for Os {
    const NAME: &str = "os";
    const DESCRIPTION: &str =
        "What the operating system knows about the process; works where perf_event_open is forbidden";
    const READS_SITE: bool = false;
    type Reader = OsReader;

    fn create(setup: &mut Setup) -> Result<Self> {
        let wanted = METRICS.map(|metric| setup.is_named(metric.name()));
        for (slot, metric) in METRICS.into_iter().enumerate() {
            let unreadable = |path| File::open(path).err().map(|why| format!("{path} cannot be read ({why})"));
            let why = match slot {
                _ if !wanted[slot] && !setup.is_listing() => None,
                RESIDENT => unreadable(STATM),
                READ | WRITTEN => unreadable(IO),
                HEAP => mallinfo().is_none().then(|| "it needs glibc 2.33 or later".into()),
                PEAK => peak::obstacle(),
                _ => None,
            };
            let metric = metric.on_request().scope(Scope::Process);
            setup.declare(why.as_ref().map_or(metric, |why| metric.unavailable(why)));
        }
        Ok(Self(wanted))
    }

    fn reader(&self) -> Result<OsReader> {
        let wanted = self.0;
        let open = |is_wanted: bool, path| is_wanted.then(|| ProcFile::open(path).ok()).flatten();
        Ok(OsReader {
            wanted,
            cpu_clock: wanted[CPU_TIME].then(CpuClock::default),
            statm: open(wanted[RESIDENT], STATM),
            io: open(wanted[READ] || wanted[WRITTEN], IO),
            heap: mallinfo().filter(|_| wanted[HEAP]),
            // SAFETY: `sysconf` has no preconditions.
            page_size: unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64,
            own_bytes: 0,
            peak: None,
        })
    }
}

/// Found at run time, so that the library also loads where it is missing.
fn mallinfo() -> Option<Mallinfo> {
    // SAFETY: the symbol is null or a function of this type.
    unsafe {
        std::mem::transmute::<*mut libc::c_void, Option<Mallinfo>>(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"mallinfo2".as_ptr(),
        ))
    }
}

impl OsReader {
    fn read_the_rest(&mut self, slots: &mut [Slot]) -> Result<()> {
        if let Some(io) = &self.io {
            let own_bytes = self.own_bytes;
            let [read, written] = io.two_numbers(&mut self.own_bytes)?;
            slots[READ].set(read.saturating_sub(own_bytes));
            slots[WRITTEN].set(written);
        }
        if let Some(statm) = &self.statm {
            slots[RESIDENT].set(statm.two_numbers(&mut self.own_bytes)?[1] * self.page_size);
        }
        if let Some(mallinfo) = self.heap {
            // SAFETY: it has no preconditions.
            let heap = unsafe { mallinfo() };
            slots[HEAP].set((heap.uordblks + heap.hblkhd) as u64);
        }
        // SAFETY: the record is plain integers, and is writable.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            if (self.wanted[FAULTS] || self.wanted[SWITCHES]) && libc::getrusage(libc::RUSAGE_SELF, &mut usage) == 0 {
                slots[FAULTS].set((usage.ru_minflt + usage.ru_majflt) as u64);
                slots[SWITCHES].set((usage.ru_nvcsw + usage.ru_nivcsw) as u64);
            }
        }
        Ok(())
    }
}

/// The clock is read nearest to the call, so that it does not time the other reads.
impl Reader for OsReader {
    fn prepare(&mut self, pass: u32) -> Result<()> {
        self.peak = (pass == PEAK_PASS).then(PeakReader::default);
        if let Some(clock) = &mut self.cpu_clock {
            clock.list_threads();
        }
        self.statm.iter_mut().chain(&mut self.io).try_for_each(ProcFile::reopen_if_closed)
    }

    fn start(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        if let Some(peak) = &mut self.peak {
            return peak.start();
        }
        self.read_the_rest(slots)?;
        if let Some(time) = self.cpu_clock.as_ref().and_then(CpuClock::at_start) {
            slots[CPU_TIME].set(time);
        }
        Ok(())
    }

    fn stop(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        if let Some(peak) = &mut self.peak {
            slots[PEAK].set(peak.stop()?);
            return Ok(());
        }
        if let Some(time) = self.cpu_clock.as_ref().and_then(CpuClock::at_stop) {
            slots[CPU_TIME].set(time);
        }
        self.read_the_rest(slots)
    }

    fn cancel(&mut self, _: &Call) {
        if let Some(peak) = &mut self.peak {
            peak.cancel();
        }
    }
}
