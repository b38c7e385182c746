//! Finding processes of the program that have loaded an executor without opmeter, so that they are not missed in silence.

use opmeter_recording::{Gathered, VARIABLE};
use procfs::process::{MMapPath, Process};
use std::collections::{BTreeMap, BTreeSet, HashSet};

const EXECUTOR_LIBRARIES: [&str; 3] = ["/onnxruntime_pybind11", "/libonnxruntime.so", "/libtvm"];
const OWN_LIBRARIES: [&str; 2] = ["/opmeter/_native/", "/libopmeter"];

#[derive(Default)]
pub struct Strays {
    /// Those that have opmeter are not looked at again, since reading a process's maps can hold up its page faults.
    with_opmeter: HashSet<i32>,
    /// opmeter is loaded just after an executor, so a process must be seen without it twice.
    suspects: HashSet<i32>,
    /// By process id.
    commands: BTreeMap<u32, String>,
}

fn children_of(process: &Process) -> Vec<u32> {
    process.tasks().into_iter().flatten().flatten().flat_map(|task| task.children().unwrap_or_default()).collect()
}

impl Strays {
    /// Looks at the program and all that descend from it.
    pub fn look(&mut self, program: u32) {
        let mut open = vec![program];
        while let Some(id) = open.pop() {
            let Ok(process) = Process::new(id as i32) else { continue };
            open.extend(children_of(&process));
            if !self.with_opmeter.contains(&process.pid) {
                self.look_at(&process);
            }
        }
    }

    fn look_at(&mut self, process: &Process) {
        let Ok(maps) = process.maps() else { return };
        let has = |library: &str| {
            maps.iter()
                .any(|map| matches!(&map.pathname, MMapPath::Path(path) if path.to_string_lossy().contains(library)))
        };
        if OWN_LIBRARIES.into_iter().any(has) {
            self.with_opmeter.insert(process.pid);
            self.commands.remove(&(process.pid as u32));
        } else if EXECUTOR_LIBRARIES.into_iter().any(has) && !self.suspects.insert(process.pid) {
            let command = process.cmdline().unwrap_or_default().join(" ");
            self.commands.entry(process.pid as u32).or_insert_with(|| command.chars().take(80).collect());
        }
    }

    /// A process may have loaded opmeter after it was last looked at, and then `gathered` has it.
    pub fn notes(&self, gathered: &Gathered) -> Vec<String> {
        let missed = self.commands.iter().filter(|&(&process, _)| !gathered.has_process(process));
        let commands: BTreeSet<_> = missed.map(|(_, command)| command).collect();
        let cause =
            format!("it is no Python, or it was started without the PYTHONPATH and {VARIABLE} that opmeter had set");
        commands.iter().map(|command| format!("`{command}` loaded an executor but was not profiled: {cause}")).collect()
    }
}
