//! The report's schema is generated. `OPMETER_BLESS=1 cargo test` writes it again.

use schemars::JsonSchema;

/// docs/reports.md describes each field. Readers ignore fields that they do not know.
#[derive(JsonSchema)]
#[schemars(title = "opmeter report, version 1")]
#[allow(dead_code, reason = "only its schema is used")]
struct Stored {
    #[schemars(extend("const" = "opmeter-report"))]
    format: String,
    #[schemars(extend("const" = 1))]
    version: u64,
    #[serde(flatten)]
    report: opmeter::Report,
}

#[test]
fn the_schema_matches_the_rust() {
    let path = "docs/report.schema.json";
    let generated = serde_json::to_string_pretty(&schemars::schema_for!(Stored)).unwrap() + "\n";
    if std::env::var_os("OPMETER_BLESS").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap();
    assert!(stored == generated, "{path} has drifted from the Rust; run this test with OPMETER_BLESS=1");
}
