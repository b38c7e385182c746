//! What comes of measuring the machine.

use opmeter_core::report::Peaks;

pub struct Probed {
    pub peaks: Peaks,
    /// Whether the machine was idle enough for each thread to have a CPU to itself.
    pub had_the_cpus: bool,
}

/// Why there are no peaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoPeaks {
    /// Measuring them would have disturbed a run.
    RunIsOpen,
    /// Measuring them would have disturbed a recorded program.
    ProgramIsRunning,
    /// The probe has no code for this processor, or could not get its threads or its memory.
    CannotMeasure,
}

impl std::fmt::Display for NoPeaks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::RunIsOpen => {
                "the machine's peaks are not measured while a run is open; take one report between runs, and they are kept"
            }
            Self::ProgramIsRunning => {
                "the machine's peaks are not measured while the recorded program runs; `opmeter run` with as many threads keeps them"
            }
            Self::CannotMeasure => "the machine's peaks could not be measured",
        })
    }
}
