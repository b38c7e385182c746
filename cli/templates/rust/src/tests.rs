use opmeter_sdk::{Result, entry, testing::Harness};

#[test]
fn a_large_allocation_maps_pages() -> Result<()> {
    let mut kept = Vec::new();
    let values = Harness::new(entry!(super::Statm))?.measure(|| kept = vec![0u8; 256 << 20])?;
    assert!(values["PLUGIN_NAME.pages"] >= Some(4096.0));
    assert_eq!(std::hint::black_box(kept).len(), 256 << 20);
    Ok(())
}
