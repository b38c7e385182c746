//! Builds the library that `opmeter record` preloads. The command carries it, and writes it out for each recording.

fn main() {
    const SOURCE: &str = "preload/preload.c";
    println!("cargo::rerun-if-changed=preload");
    let library = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("preload.so");
    let mut compile = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
    // The exceptions of llama.cpp must pass through it, and link-time optimisation would lose its symbols' versions.
    compile
        .args([
            "-shared",
            "-fexceptions",
            "-fno-lto",
            "-s",
            "-Wl,--version-script=preload/versions.map",
            SOURCE,
            "-ldl",
            "-o",
        ])
        .arg(library);
    let status = compile.status().expect("a C compiler is needed, as it is for linking");
    assert!(status.success(), "{SOURCE} could not be compiled");
}
