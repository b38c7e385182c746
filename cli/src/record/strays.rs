//! Finding processes of the program that have loaded an executor without opmeter, so that they are not missed in silence.

use procfs::process::{MMapPath, Process};
use std::collections::{BTreeSet, HashSet};

const EXECUTOR_LIBRARIES: [&str; 3] = ["onnxruntime_pybind11", "libonnxruntime.so", "libtvm"];
const OWN_LIBRARY: &str = "libopmeter";

#[derive(Default)]
pub struct Strays {
    /// These are not looked at again, since reading a process's maps can hold up its page faults.
    settled: HashSet<i32>,
    /// opmeter is loaded just after an executor, so a process must be seen without it twice.
    suspects: HashSet<i32>,
    commands: BTreeSet<String>,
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
            if !self.settled.contains(&process.pid) {
                self.look_at(&process);
            }
        }
    }

    fn look_at(&mut self, process: &Process) {
        let Ok(maps) = process.maps() else { return };
        let has = |library: &str| {
            maps.iter().any(|map| match &map.pathname {
                MMapPath::Path(path) => {
                    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(library))
                }
                _ => false,
            })
        };
        if has(OWN_LIBRARY) {
            self.settled.insert(process.pid);
        } else if EXECUTOR_LIBRARIES.into_iter().any(has) && !self.suspects.insert(process.pid) {
            self.settled.insert(process.pid);
            let command = process.cmdline().unwrap_or_default().join(" ");
            self.commands.insert(command.chars().take(80).collect());
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.commands.iter().map(|command| {
            format!("`{command}` loaded an executor but was not profiled: it is no Python, or it was started without the PYTHONPATH and {} that opmeter had set", opmeter_recording::VARIABLE)
        })
    }
}
