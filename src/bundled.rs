//! The collectors, derived metrics and findings that every front end has.

use opmeter_core::{Bundled, Explainer, Family, Formula, Language};
use opmeter_sdk::entry;

inventory::submit!(Bundled { rank: 0, entry: entry!(opmeter_time::Time) });
inventory::submit!(Bundled { rank: 1, entry: entry!(opmeter_perf::Perf) });
inventory::submit!(Bundled { rank: 2, entry: entry!(opmeter_papi::Papi) });
inventory::submit!(Bundled { rank: 3, entry: entry!(opmeter_os::Os) });
inventory::submit!(Bundled { rank: 4, entry: entry!(opmeter_tensors::Tensors) });
inventory::submit!(Bundled { rank: 5, entry: entry!(opmeter_sim::Sim) });

inventory::submit!(Language {
    name: "python",
    extension: "py",
    load_file: opmeter_python::load_file,
    load_object: opmeter_python::load_object,
});

const fn on_request(name: &'static str, unit: &'static str, expression: &'static str) -> Formula {
    Formula { name, unit, expression, is_default: false }
}

inventory::submit!(Formula { is_default: true, ..on_request("ipc", "ratio", "{instructions} / {cycles}") });
inventory::submit!(on_request("cache-miss-rate", "%", "100 * {cache-misses} / {cache-references}"));
inventory::submit!(on_request("l1d-miss-rate", "%", "100 * {L1-dcache-load-misses} / {L1-dcache-loads}"));
inventory::submit!(on_request("branch-miss-rate", "%", "100 * {branch-misses} / {branches}"));

macro_rules! top_down {
    ($($name:literal from $event:literal,)+) => {
        inventory::submit!(Family { name: "topdown", members: &[$($name),+] });
        $(inventory::submit!(on_request(
            $name,
            "%",
            concat!("100 * {", $event, "} / ({topdown-retiring} + {topdown-bad-spec} + {topdown-fe-bound} + {topdown-be-bound})")
        ));)+
    };
}
top_down! {
    "topdown.retiring" from "topdown-retiring",
    "topdown.bad-speculation" from "topdown-bad-spec",
    "topdown.frontend-bound" from "topdown-fe-bound",
    "topdown.backend-bound" from "topdown-be-bound",
}

// For a user's own executor. Executors that count work compute `bandwidth` from `work.bytes` instead.
inventory::submit!(on_request("bandwidth", "GB/s", "{tensors.bytes} / {duration}"));

inventory::submit!(Explainer(opmeter_report::findings::explain));
