//! The `sim` collector as a plugin.

opmeter_sdk::export!(opmeter_sim::Sim);
