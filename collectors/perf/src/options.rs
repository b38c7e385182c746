//! The collector's options.

use opmeter_sdk::{Result, Setting, Setup, bail};

pub const OPTIONS: &[Setting] = &[
    Setting::new("threads", "all", "`all` counts every thread of the process; `caller` counts the calling thread"),
    Setting::new(
        "read",
        "auto",
        "With `caller`: `auto` reads from user space where that is cheaper; `user` always does; `syscall` never does",
    ),
];

/// How the calling thread's hardware counters are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Cheapest,
    User,
    Syscall,
}

/// Whose work is counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Counted {
    Caller(Reading),
    AllThreads,
    /// What `AllThreads` comes to before Linux 5.13: the threads that are there when a run begins.
    PresentThreads,
}

impl Counted {
    pub fn chosen_in(setup: &Setup) -> Result<Self> {
        let reading = match &*setup.option::<String>("read")?.to_lowercase() {
            "auto" => Reading::Cheapest,
            "user" => Reading::User,
            "syscall" => Reading::Syscall,
            other => bail!("option `read` must be `syscall`, `user` or `auto`, not `{other}`"),
        };
        match &*setup.option::<String>("threads")?.to_lowercase() {
            "caller" => Ok(Self::Caller(reading)),
            "all" if reading == Reading::User => {
                bail!(
                    "user space can read only its own thread's counters, so `read = \"user\"` needs `threads = \"caller\"`"
                )
            }
            "all" => Ok(Self::AllThreads),
            other => bail!("option `threads` must be `caller` or `all`, not `{other}`"),
        }
    }
}
