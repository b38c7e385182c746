//! The `tensors` collector as a plugin.

opmeter_sdk::export!(opmeter_tensors::Tensors);
