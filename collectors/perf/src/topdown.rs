//! The four categories that each issue slot of a core falls into.

use crate::event::{Encoding, Event, Part, Role};
use crate::machine::{Machine, Maker};
use crate::sysfs::Pmu;

pub struct Category {
    /// The kernel's name for it, on the cores that count it directly.
    pub name: &'static str,
    description: &'static str,
    /// On older cores it is a sum of `INPUTS`, with these signs.
    signs: [i64; 5],
}

const INPUTS: [&str; 5] = [
    "topdown-total-slots",
    "topdown-slots-issued",
    "topdown-slots-retired",
    "topdown-fetch-bubbles",
    "topdown-recovery-bubbles",
];

pub const CATEGORIES: [Category; 4] = [
    Category { name: "topdown-retiring", description: "Issue slots that did useful work", signs: [0, 0, 1, 0, 0] },
    Category { name: "topdown-bad-spec", description: "Issue slots lost to wrong guesses", signs: [0, 1, -1, 0, 1] },
    Category { name: "topdown-fe-bound", description: "Issue slots that had no instruction", signs: [0, 0, 0, 1, 0] },
    Category {
        name: "topdown-be-bound",
        description: "Issue slots that waited for data or execution units",
        signs: [1, -1, 0, -1, -1],
    },
];

impl Category {
    pub fn event(&self, machine: &Machine) -> Event {
        let mut event = Event { unit: "slots".into(), ..Event::new(self.name, self.description) };
        let mut cause = "this machine has no PMU, like most virtual machines; top-down needs that of an Intel CPU";
        for core in &machine.cores {
            match self.parts_on(core, machine) {
                Ok(parts) => event.parts.extend(parts),
                Err(why) => cause = why,
            }
        }
        if event.parts.is_empty() {
            event.unavailable = Some(cause.into());
        }
        event
    }

    fn parts_on(&self, core: &Pmu, machine: &Machine) -> Result<Vec<Part>, &'static str> {
        if let Some(encoding) = core.encoding_of(self.name) {
            return Ok(parts_of(encoding, core, machine));
        }
        let mut parts = Vec::new();
        for (input, sign) in INPUTS.into_iter().zip(self.signs) {
            let Some(encoding) = core.encoding_of(input) else {
                return Err(match machine.maker {
                    Maker::Intel => "the kernel offers no top-down events on this CPU; a hypervisor often hides them",
                    _ => {
                        "the kernel offers top-down events only on Intel CPUs; the nearest here are \
                         `stalled-cycles-frontend` and `stalled-cycles-backend`"
                    }
                });
            };
            if core.terms_of(input).is_some_and(|terms| terms.contains("any=1")) {
                return Err(
                    "with hyper-threading on, this CPU counts top-down events for a whole core, and not for a thread",
                );
            }
            if sign != 0 {
                let weight = sign * core.scale_of(input) as i64;
                parts.push(Part { lane: machine.lane_of(core), encoding, role: Role::TopDown, weight });
            }
        }
        Ok(parts)
    }
}

/// The parts that count one event of a PMU. From Ice Lake on, the kernel works a category out from a register of
/// fractions and from `slots`, and opens it only in a group that `slots` leads.
pub fn parts_of(encoding: Encoding, pmu: &Pmu, machine: &Machine) -> Vec<Part> {
    let part = Part::new(machine.lane_of(pmu), encoding);
    let [unit_mask, event] = (encoding.configs[0] as u16).to_be_bytes();
    match pmu.encoding_of("slots").filter(|_| machine.maker == Maker::Intel) {
        Some(slots) if slots == encoding => vec![Part { role: Role::Slots, ..part }],
        Some(slots) if event == 0 && unit_mask >= 0x80 => {
            vec![Part { encoding: slots, role: Role::Slots, weight: 0, ..part }, Part { role: Role::TopDown, ..part }]
        }
        _ => vec![part],
    }
}
