//! The `papi` collector as a plugin.

opmeter_sdk::export!(opmeter_papi::Papi);
