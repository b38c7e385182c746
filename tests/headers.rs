//! The C headers are generated. `OPMETER_BLESS=1 scripts/test rust` writes them again.

use cbindgen::{Builder, Config};

fn check(header: &str, config: Config, sources: &[&str]) {
    let builder = sources.iter().fold(Builder::new().with_config(config), |builder, source| builder.with_src(source));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("OPMETER_BLESS").is_some() {
        std::fs::write(header, &generated).unwrap();
    }
    assert!(
        std::fs::read(header).unwrap() == generated,
        "{header} has drifted from the Rust; run this test with OPMETER_BLESS=1"
    );
}

#[test]
fn the_plugin_header_matches_the_rust() {
    let mut config = Config::from_file("sdk/cbindgen.toml").unwrap();
    config.trailer = Some(std::fs::read_to_string("sdk/helpers.h").unwrap());
    check("sdk/include/opmeter_plugin.h", config, &["sdk/src/abi.rs"]);
}

#[test]
fn the_host_header_matches_the_rust() {
    let mut config = Config::from_file("capi/cbindgen.toml").unwrap();
    // These are not in that file, because maturin reads it too, and cffi takes no preprocessor lines.
    config.header = Some(std::fs::read_to_string("capi/preamble.h").unwrap());
    config.trailer = Some("#endif  // OPMETER_H".into());
    check("capi/include/opmeter.h", config, &["capi/src/host.rs", "capi/src/function.rs"]);
}
