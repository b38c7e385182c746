//! The `time` collector as a plugin.

opmeter_sdk::export!(opmeter_time::Time);
