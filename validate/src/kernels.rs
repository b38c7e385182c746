//! Small pieces of work whose counts are known.

use crate::loops;
use memmap2::{Advice, MmapMut};
use std::io;

/// The turns of the arithmetic loops.
pub const TURNS: u64 = 1_000_000;
/// The random branches, or the loads, of the other loops.
pub const STEPS: u64 = 200_000;
pub const PAGES: u64 = 1000;
/// The bytes of the largest buffer that is meant to fit into a cache.
const MOST_WARMED: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Nothing,
    Additions,
    Multiplications,
    RandomBranches,
    /// Loads from all over so many bytes, which is a power of two.
    Loads(u64),
    FreshPages,
}

impl Kernel {
    pub fn title(self) -> String {
        match self {
            Self::Nothing => "nothing".into(),
            Self::Additions => "additions".into(),
            Self::Multiplications => "a chain of products".into(),
            Self::RandomBranches => "random branches".into(),
            Self::Loads(bytes) if bytes < 1 << 20 => format!("loads in {} KiB", bytes >> 10),
            Self::Loads(bytes) => format!("loads in {} MiB", bytes >> 20),
            Self::FreshPages => "fresh pages".into(),
        }
    }
}

/// A kernel with all that it needs, so that running it does nothing else.
pub struct Ready {
    kernel: Kernel,
    /// It goes on from run to run, so that no predictor or cache has seen what comes next.
    state: u64,
    zeros: Option<MmapMut>,
}

impl Ready {
    pub fn new(kernel: Kernel) -> io::Result<Self> {
        let mut zeros = None;
        if let Kernel::Loads(bytes) = kernel {
            let memory = zeros.insert(MmapMut::map_anon(bytes as usize)?);
            // Walks of the page tables miss in the caches too. Where there are no huge pages, the limits allow for them.
            let _ = memory.advise(Advice::HugePage);
            // Until it is written, each page is the kernel's one page of zeros.
            write_each_page(memory);
        }
        Ok(Self { kernel, state: 0, zeros })
    }

    /// Brings a buffer that may fit into a cache back there, after the other kernels have pushed it out.
    pub fn warm_up(&mut self) {
        if let Some(zeros) = self.zeros.as_deref().filter(|zeros| zeros.len() <= MOST_WARMED) {
            loops::chase(zeros.len() as u64 / loops::LINE, zeros, &mut self.state);
        }
    }

    pub fn run(&mut self) -> io::Result<()> {
        match self.kernel {
            Kernel::Nothing => (),
            Kernel::Additions => loops::additions(TURNS),
            Kernel::Multiplications => loops::multiplications(TURNS / 2),
            Kernel::RandomBranches => loops::random_branches(STEPS, &mut self.state),
            Kernel::Loads(_) => loops::chase(STEPS, self.zeros.as_deref().unwrap_or_default(), &mut self.state),
            Kernel::FreshPages => {
                let mut memory = MmapMut::map_anon(PAGES as usize * rustix::param::page_size())?;
                // It fails only on a kernel that has no huge pages anyway.
                let _ = memory.advise(Advice::NoHugePage);
                write_each_page(&mut memory);
            }
        }
        Ok(())
    }
}

fn write_each_page(memory: &mut [u8]) {
    for byte in memory.iter_mut().step_by(rustix::param::page_size()) {
        *byte = std::hint::black_box(0);
    }
}
