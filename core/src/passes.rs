//! Splitting metrics into passes, so that each is counted in full.

use crate::select::Chosen;
use opmeter_sdk::abi::OPMETER_NEEDS_OWN_PASS;

/// Metrics that one collector counts together.
#[derive(Clone, Default)]
pub struct Group {
    pub collector: usize,
    /// The collector's own number for this group.
    pub pass: u32,
    pub needs: u32,
    resources: Vec<String>,
    sets: Vec<u32>,
}

impl Group {
    fn is_alone(&self) -> bool {
        self.needs & OPMETER_NEEDS_OWN_PASS != 0
    }

    fn competes_with(&self, other: &Self) -> bool {
        self.collector == other.collector || self.resources.iter().any(|resource| other.resources.contains(resource))
    }
}

/// The groups of each pass. There is always at least one pass.
pub fn schedule(metrics: &[Chosen]) -> Vec<Vec<Group>> {
    let (alone, shared): (Vec<_>, Vec<_>) = groups(metrics).into_iter().partition(Group::is_alone);
    let has_rival = |group: &&Group| shared.iter().filter(|other| group.competes_with(other)).count() > 1;
    let (rivals, free): (Vec<_>, Vec<_>) = shared.iter().partition(has_rival);
    let fits = |a: &[Group], b: &[Group]| !a.iter().any(|a| b.iter().any(|b| a.competes_with(b)));

    // The inputs of one derived metric go into a pass as one piece, where they can.
    let mut pieces = Vec::<Vec<Group>>::new();
    for group in rivals {
        let shares_set =
            |piece: &[Group]| piece.iter().any(|other| other.sets.iter().any(|set| group.sets.contains(set)));
        place(&mut pieces, vec![group.clone()], |piece, new| shares_set(piece) && fits(piece, new));
    }
    let mut passes = Vec::new();
    for piece in pieces {
        place(&mut passes, piece, fits);
    }
    if passes.is_empty() && (alone.is_empty() || !free.is_empty()) {
        passes.push(Vec::new());
    }
    for pass in &mut passes {
        pass.extend(free.iter().copied().cloned());
    }
    passes.extend(alone.into_iter().map(|group| vec![group]));
    passes
}

/// Adds `new` to the first bin that takes it, or to a new one.
fn place(bins: &mut Vec<Vec<Group>>, new: Vec<Group>, takes: impl Fn(&[Group], &[Group]) -> bool) {
    match bins.iter_mut().find(|bin| takes(bin, &new)) {
        Some(bin) => bin.extend(new),
        None => bins.push(new),
    }
}

fn groups(metrics: &[Chosen]) -> Vec<Group> {
    let mut groups = indexmap::IndexMap::<_, Group>::new();
    for metric in metrics {
        let Some((collector, declared)) = metric.counted() else { continue };
        let pass = declared.pass;
        let group = groups.entry((collector, pass)).or_insert_with(|| Group { collector, pass, ..Group::default() });
        group.needs |= declared.needs;
        group.resources.extend(declared.resource.clone());
        group.sets.extend(Some(metric.set).filter(|&set| set != 0));
    }
    groups.into_values().collect()
}
