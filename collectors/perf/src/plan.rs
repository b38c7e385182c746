//! Which descriptors a pass opens, and which slots their counts go to.

use crate::event::{Encoding, Event, LaneId, Role};

/// The descriptors of one group. The first leads it.
#[derive(Clone, PartialEq)]
pub struct Lane {
    pub id: LaneId,
    pub encodings: Vec<Encoding>,
}

impl Lane {
    pub fn uses_pmu(&self) -> bool {
        self.encodings[0].uses_pmu
    }
}

/// One descriptor's share in one event's count.
#[derive(Clone, Copy)]
pub struct Term {
    /// The descriptor's place among those of all lanes.
    pub descriptor: usize,
    /// The event's place in its pass.
    pub event: usize,
    pub weight: i64,
}

/// How the events of one pass are opened.
#[derive(Default)]
pub struct Layout {
    /// In the order of their ids, so a lane of a core type is last if there is one.
    pub lanes: Vec<Lane>,
    pub terms: Vec<Term>,
    /// Whether there is one lane, and each event is one of its descriptors as the CPU counts it.
    pub is_plain: bool,
}

impl Layout {
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut parts = Vec::new();
        for (place, event) in events.into_iter().enumerate() {
            parts.extend(event.parts.iter().map(|part| (place, part)));
        }
        // A hardware event leads, so that the group lives on its PMU from the start.
        parts.sort_by_key(|(_, part)| (part.lane, part.role, !part.encoding.uses_pmu));
        let mut layout = Self::default();
        for parts in parts.chunk_by(|(_, a), (_, b)| a.lane == b.lane) {
            let first_descriptor = layout.descriptors();
            let mut lane = Lane { id: parts[0].1.lane, encodings: Vec::new() };
            for &(event, part) in parts {
                let shared = lane.encodings.iter().position(|known| part.role != Role::Own && *known == part.encoding);
                let place = shared.unwrap_or(lane.encodings.len());
                if shared.is_none() {
                    lane.encodings.push(part.encoding);
                }
                layout.terms.push(Term { descriptor: first_descriptor + place, event, weight: part.weight });
            }
            layout.lanes.push(lane);
        }
        layout.is_plain = layout.lanes.len() == 1 && parts.iter().all(|(_, part)| part.role == Role::Own);
        layout
    }

    pub fn descriptors(&self) -> usize {
        self.lanes.iter().map(|lane| lane.encodings.len()).sum()
    }
}

/// Two helper slots, which tell the host for how much of a call some events were counted.
pub struct Coverage {
    /// The lanes that count those events.
    pub lanes: Vec<LaneId>,
    pub enabled_slot: usize,
    pub running_slot: usize,
}

/// The events of one pass.
pub struct PassPlan {
    pub layout: Layout,
    /// Each event's slot.
    pub slots: Vec<usize>,
    /// Software events always run, and need none.
    pub coverages: Vec<Coverage>,
}
