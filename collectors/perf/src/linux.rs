//! The system calls on events.
//!
//! The `perf-event` crate's `Group` is tied to the calling thread, allocates on each read and leaves its
//! descriptors open across `exec`, so groups are opened and read here.

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_IOC_FLAG_GROUP, perf_event_attr};
use std::io;
use std::path::PathBuf;

pub struct Kernel;

/// `read`, inline: after a system call the CPU mispredicts the return from each function that was open.
#[inline(always)]
fn read_inline(descriptor: i32, words: &mut [u64]) -> isize {
    let (descriptor, buffer, size) = (descriptor as isize, words.as_mut_ptr(), size_of_val(words));
    let result;
    // SAFETY: this is the kernel's calling convention, and `words` is writable for its whole size.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "syscall", inlateout("rax") libc::SYS_read as isize => result, in("rdi") descriptor, in("rsi") buffer, in("rdx") size,
            out("rcx") _, out("r11") _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("svc 0", in("x8") libc::SYS_read, inlateout("x0") descriptor => result, in("x1") buffer, in("x2") size, options(nostack));
    }
    result
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Kernel {
    pub fn new() -> Self {
        Self
    }

    /// The folder of the PMUs.
    pub fn sysfs(&self) -> PathBuf {
        "/sys/bus/event_source/devices".into()
    }

    /// `thread` 0 is the caller, and `leader` -1 starts a group.
    pub fn open(&self, mut attr: perf_event_attr, thread: i32, leader: i32) -> io::Result<i32> {
        // SAFETY: `attr` is a whole record that states its own size.
        checked(unsafe {
            perf_event_open_sys::perf_event_open(&mut attr, thread, -1, leader, PERF_FLAG_FD_CLOEXEC.into())
        })
    }

    pub fn enable(&self, leader: i32) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        checked(unsafe { perf_event_open_sys::ioctls::ENABLE(leader, PERF_IOC_FLAG_GROUP) }).map(drop)
    }

    /// The kernel's number for the event behind a descriptor. `None` if there is no event behind it.
    pub fn id(&self, descriptor: i32) -> Option<u64> {
        let mut id = 0;
        // SAFETY: an event writes one integer, and any other file refuses the request.
        (unsafe { perf_event_open_sys::ioctls::ID(descriptor, &mut id) } == 0).then_some(id)
    }

    /// Fills `words` with the number of events, the times enabled and running, and each count.
    #[inline(always)]
    pub fn read(&self, leader: i32, words: &mut [u64]) -> bool {
        // The kernel refuses with ECHILD for a moment while a thread that inherited the group starts or exits.
        for _ in 0..1000 {
            let got = read_inline(leader, words);
            if got != -libc::ECHILD as isize {
                return got as usize == size_of_val(words);
            }
            std::thread::yield_now();
        }
        false
    }

    pub fn close(&self, descriptor: i32) {
        // SAFETY: the group that opened it closes it, once.
        unsafe { libc::close(descriptor) };
    }
}
