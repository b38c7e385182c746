//! Writing a working collector into a folder.

use crate::args::Language;
use anyhow::{Context, Result, bail};
use std::io::Write;
use std::path::Path;

/// `(destination, text)` for files that lie under one folder of the source.
macro_rules! embed {
    ($from:literal => $to:literal: $($file:literal)+) => {
        &[$((concat!($to, $file), include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $from, $file)))),+]
    };
}

type Files = &'static [(&'static str, &'static str)];

/// The suffix `.in` keeps Cargo from taking a template for a package.
const RUST: Files =
    embed!("templates/rust/" => "": "Cargo.toml.in" "src/lib.rs" "src/tests.rs" "opmeter-sdk/Cargo.toml.in");
const SDK: Files = embed!("../sdk/src/" => "opmeter-sdk/src/":
    "lib.rs" "abi.rs" "call.rs" "collector.rs" "counters.rs" "export.rs" "ffi.rs" "host.rs" "metric.rs" "reading.rs" "records.rs" "tensor.rs" "testing.rs");
const C: Files = embed!("templates/c/" => "": "Makefile" "collector.c" "test.c");
const PYTHON: Files = embed!("templates/python/" => "": "collector.py.in" "test_collector.py.in");
const HEADER: Files = embed!("../sdk/include/" => "": "opmeter_plugin.h");

pub fn new(folder: &Path, language: Language) -> Result<u8> {
    let absolute = folder.canonicalize().or_else(|_| std::path::absolute(folder))?;
    let name = absolute
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let is_taken = ["time", "perf", "papi", "os", "sim", "tensors", "anyhow", "opmeter_sdk", "test", "std", "core"]
        .contains(&&*name);
    let name =
        if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_taken { name } else { format!("my_{name}") };
    let (own, copied, test_and_build, library): (Files, Files, &[&str], _) = match language {
        Language::Rust => (RUST, SDK, &["cargo test", "cargo build --release"], format!("target/release/lib{name}.so")),
        Language::C => (C, HEADER, &["make test", "make"], format!("./lib{name}.so")),
        Language::Python => (PYTHON, &[], &["python3 -m unittest"], "collector.py".into()),
    };
    let own = own.iter().map(|(file, text)| {
        (file, text.replace("PLUGIN_NAME", &name).replace("SDK_VERSION", env!("CARGO_PKG_VERSION")))
    });
    let all = own.chain(copied.iter().map(|(file, text)| (file, text.to_string())));
    let files: Vec<_> = all.map(|(file, text)| (folder.join(file.trim_end_matches(".in")), text)).collect();
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        bail!("{} exists already, so nothing was written; name a new folder", path.display());
    }
    for (path, text) in &files {
        let write = || {
            std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
            std::fs::File::create_new(path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    let steps = [
        format!("cd {}", folder.display()),
        test_and_build.join("\n  "),
        format!("opmeter plugin check {library}"),
        format!("opmeter run MODEL.onnx --plugin {library}"),
    ];
    crate::output::print(&format!("Wrote the collector `{name}`. Next:\n\n  {}\n", steps.join("\n  "))).map(|()| 0)
}
