//! The CPU that events are counted on: who made it, and which core types it has.

use crate::event::LaneId;
use crate::sysfs::Pmu;
use std::path::Path;

/// Whose tables in the kernel give perf's generic names their meaning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maker {
    Intel,
    Amd,
    Arm,
    Apple,
    Other,
}

impl Maker {
    /// As far as the CPU itself says. Apple's cores pass for Arm's until their PMUs are seen.
    #[cfg(not(test))]
    pub fn of_this_cpu() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            let leaf = std::arch::x86_64::__cpuid(0);
            match [leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes).as_flattened() {
                b"GenuineIntel" => Self::Intel,
                b"AuthenticAMD" | b"HygonGenuine" => Self::Amd,
                _ => Self::Other,
            }
        }
        #[cfg(target_arch = "aarch64")]
        Self::Arm
    }

    pub fn is_x86(self) -> bool {
        !matches!(self, Self::Arm | Self::Apple)
    }
}

pub struct Machine {
    pub maker: Maker,
    pub pmus: Vec<Pmu>,
    /// One PMU for each core type. A virtual machine may have none.
    pub cores: Vec<Pmu>,
}

impl Machine {
    pub fn read(sysfs: &Path, maker: Maker) -> Self {
        let pmus = Pmu::all(sysfs);
        let cores = Vec::from_iter(pmus.iter().filter(|pmu| pmu.is_core()).cloned());
        let is_apple = cores.iter().any(|core| core.name.starts_with("apple_"));
        Self { maker: if is_apple { Maker::Apple } else { maker }, pmus, cores }
    }

    pub fn is_hybrid(&self) -> bool {
        self.cores.len() > 1
    }

    pub fn lane_of(&self, pmu: &Pmu) -> LaneId {
        if self.is_hybrid() && pmu.is_core() { LaneId(pmu.kind) } else { LaneId::ANY_CORE }
    }

    /// The core type of a lane that has one.
    pub fn core_of(&self, lane: LaneId) -> Option<&Pmu> {
        self.cores.iter().find(|core| lane != LaneId::ANY_CORE && core.kind == lane.0)
    }

    /// The named events of the PMUs that can follow a thread, as `PMU/EVENT/`.
    pub fn event_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for pmu in self.pmus.iter().filter(|pmu| !pmu.is_package_wide()) {
            names.extend(pmu.event_names().iter().map(|event| format!("{}/{event}/", pmu.name)));
        }
        names
    }
}
