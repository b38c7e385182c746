//! The `os` collector as a plugin.

opmeter_sdk::export!(opmeter_os::Os);
