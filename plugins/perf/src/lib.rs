//! The `perf` collector as a plugin.

opmeter_sdk::export!(opmeter_perf::Perf);
