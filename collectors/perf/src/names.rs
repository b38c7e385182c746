//! From an event's name, as a user writes it, to what the kernel is asked for.

use crate::event::{Encoding, Event, LaneId, Part, Sides, number};
use crate::generic::{self, Generic};
use crate::machine::Machine;
use crate::topdown::{self, CATEGORIES};
use perf_event_open_sys::bindings as sys;

/// Every name that needs no number from the user.
pub fn all(machine: &Machine) -> Vec<String> {
    let mut names = Vec::from_iter(generic::all().into_iter().map(|generic| generic.name));
    names.extend(CATEGORIES.map(|category| category.name.into()));
    names.extend(machine.event_names());
    names
}

/// `None` for a name that is not one of perf's; an error for one that is, but is malformed.
pub fn parse(name: &str, machine: &Machine) -> Result<Option<Event>, String> {
    let lower = name.to_ascii_lowercase();
    if let Some(rest) = lower.strip_prefix("mem:") {
        return breakpoint(&lower, rest).map(Some);
    }
    if let [pmu, terms, modifiers] = Vec::from_iter(lower.split('/'))[..] {
        let event = of_pmu(name, pmu, terms, machine)?;
        return with_modifiers(event, modifiers.trim_start_matches(':')).map(Some);
    }
    let unprefixed = lower.strip_prefix("perf::");
    let rest = unprefixed.unwrap_or(&lower);
    let (base, mut modifiers) = rest.split_once(':').unwrap_or((rest, ""));
    let Some(mut event) = of_plain_name(base, machine) else { return Ok(None) };
    // PAPI counts the user side unless told otherwise.
    let is_papis = unprefixed.is_some() || event.name.starts_with("PAPI_");
    if is_papis && modifiers.is_empty() && !event.needs_kernel_side() {
        modifiers = "u";
    }
    if unprefixed.is_some() {
        event.name = format!("perf::{}", event.name.to_uppercase());
    }
    event.name += &rest[base.len()..];
    with_modifiers(event, modifiers).map(Some)
}

fn of_plain_name(name: &str, machine: &Machine) -> Option<Event> {
    if let Some(category) = CATEGORIES.iter().find(|category| category.name == name) {
        return Some(category.event(machine));
    }
    if let Some(generic) = generic::all().iter().find(|generic| generic.name.eq_ignore_ascii_case(name)) {
        return Some(generic.event(machine));
    }
    let hex = name.strip_prefix('r').filter(|hex| !hex.starts_with('+'))?;
    Some(Generic::raw(name, u64::from_str_radix(hex, 16).ok()?).event(machine))
}

/// Takes perf's `u`, `k` and `uk`, and PAPI's `u=1:k=0`.
fn with_modifiers(mut event: Event, modifiers: &str) -> Result<Event, String> {
    if modifiers.is_empty() {
        return Ok(event);
    }
    let sides = modifiers.replace("u=0", "").replace("k=0", "").replace("=1", "").replace(':', "");
    if sides.is_empty() || sides.chars().any(|side| side != 'u' && side != 'k') {
        return Err(format!("the modifier `{modifiers}` is not `u`, `k` or `uk`"));
    }
    let sides = Sides { user: sides.contains('u'), kernel: sides.contains('k') };
    event.has_side = true;
    event.count_sides(sides);
    if event.needs_kernel_side() && !sides.kernel {
        event.unavailable =
            Some("it happens in the kernel, so the user side would always read zero; drop the `:u`".into());
    }
    Ok(event)
}

/// The event `PMU/TERMS/`. One that only another machine has is unavailable, so that a config can travel.
fn of_pmu(name: &str, pmu_name: &str, terms: &str, machine: &Machine) -> Result<Event, String> {
    let mut event = Event::new(name, &format!("An event of the `{pmu_name}` PMU"));
    let Some(pmu) = machine.pmus.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(pmu_name)) else {
        let known = Vec::from_iter(machine.pmus.iter().map(|pmu| &*pmu.name)).join(", ");
        event.unavailable = Some(format!("this machine has no PMU named `{pmu_name}`; it has {known}"));
        return Ok(event);
    };
    let mut encoding = pmu.blank();
    for term in terms.split(',').map(str::trim) {
        if let Some(terms) = pmu.terms_of(term) {
            pmu.set_terms(&terms, &mut encoding)?;
            event.scale = pmu.scale_of(term);
            event.unit = pmu.unit_of(term).unwrap_or(event.unit);
        } else if term.is_empty() || term.contains('=') || pmu.has_field(term) {
            pmu.set_terms(term, &mut encoding)?;
        } else {
            event.unavailable = Some(format!(
                "the `{pmu_name}` PMU of this machine has no event `{term}`; `opmeter list {pmu_name}/` shows those it has"
            ));
        }
    }
    if pmu.is_package_wide() {
        event.unavailable =
            Some(format!("the `{pmu_name}` PMU counts for a whole package, and cannot follow a thread"));
    }
    event.names_core_type = machine.lane_of(pmu) != LaneId::ANY_CORE;
    event.parts = topdown::parts_of(encoding, pmu, machine);
    Ok(event)
}

/// `ADDRESS[/LENGTH][:ACCESS]`
fn breakpoint(name: &str, rest: &str) -> Result<Event, String> {
    let (place, access) = rest.split_once(':').unwrap_or((rest, "rw"));
    let default_length = if access == "x" && cfg!(target_arch = "x86_64") { "8" } else { "4" };
    let (address, length) = place.split_once('/').unwrap_or((place, default_length));
    let breakpoint_access = match access {
        "r" => sys::HW_BREAKPOINT_R,
        "w" => sys::HW_BREAKPOINT_W,
        "rw" | "wr" => sys::HW_BREAKPOINT_RW,
        "x" => sys::HW_BREAKPOINT_X,
        _ => return Err(format!("the access `{access}` is not `r`, `w`, `rw` or `x`")),
    };
    let encoding = Encoding {
        kind: sys::PERF_TYPE_BREAKPOINT,
        configs: [0, number(address)?, number(length)?],
        breakpoint_access,
        sides: Some(Sides::USER),
        uses_pmu: false,
    };
    let parts = vec![Part::new(LaneId::ANY_CORE, encoding)];
    Ok(Event { parts, has_side: true, ..Event::new(name, "Hits of a hardware breakpoint") })
}
