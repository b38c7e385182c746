//! Reading callgrind's file as it grows.

use opmeter_sdk::{Context, Result};
use std::collections::HashMap;
use std::io::BufRead;

/// For each metric, the callgrind events that add up to it.
const EVENTS: [&[&str]; 4] = [&["Ir"], &["D1mr", "D1mw"], &["ILmr", "DLmr", "DLmw"], &["Bcm", "Bim"]];

/// Turns each dump's counts into running sums.
#[derive(Default)]
pub struct Dumps {
    events: Vec<String>,
    label: Option<u64>,
    sums: [u64; 4],
    unclaimed: HashMap<u64, [u64; 4]>,
}

impl Dumps {
    /// The sums up to the dump with this label.
    pub fn take(&mut self, label: u64, file: &mut impl BufRead) -> Result<[u64; 4]> {
        let mut line = Vec::new();
        while !self.unclaimed.contains_key(&label) && file.read_until(b'\n', &mut line)? > 0 {
            self.read_line(&line);
            line.clear();
        }
        self.unclaimed.remove(&label).context("callgrind's file lacks a dump that was asked for")
    }

    fn read_line(&mut self, line: &[u8]) {
        let after = |key: &str| line.strip_prefix(key.as_bytes()).map(String::from_utf8_lossy);
        if let Some(label) = after("desc: Trigger: Client Request:") {
            self.label = u64::from_str_radix(label.trim(), 16).ok();
        } else if let Some(events) = after("events:") {
            self.events = events.split_whitespace().map(String::from).collect();
        } else if let Some(totals) = after("totals:") {
            // Zeros at the end of the line are left out.
            for (event, count) in self.events.iter().zip(totals.split_whitespace()) {
                if let Some(at) = EVENTS.iter().position(|events| events.contains(&event.as_str())) {
                    self.sums[at] += count.parse().unwrap_or(0);
                }
            }
            self.unclaimed.extend(self.label.take().map(|label| (label, self.sums)));
        }
    }
}

#[test]
fn dumps_become_running_sums_and_may_be_taken_in_any_order() {
    let text = "desc: Trigger: Client Request: 01\nevents: Ir Dr D1mr D1mw Bcm\n5 9 9\ntotals: 100 50 3 4 1\n\
                desc: Trigger: Client Request: 0a\nevents: Ir Dr D1mr D1mw Bcm\ntotals: 20 7\n";
    let (mut dumps, mut file) = (Dumps::default(), text.as_bytes());
    assert_eq!(dumps.take(10, &mut file).unwrap(), [120, 7, 0, 1]);
    assert_eq!(dumps.take(1, &mut file).unwrap(), [100, 7, 0, 1]);
    assert!(dumps.take(2, &mut file).is_err());
}
