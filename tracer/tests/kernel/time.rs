//! The probes read the machine's clock, and the tracer that of its own time namespace.

use crate::support::{Folder, Json, Run, Trace};

#[test]
fn times_are_right_in_a_time_namespace() {
    require!(root);
    require!(
        std::path::Path::new("/proc/self/ns/time").exists(),
        "the kernel has no time namespaces"
    );
    for backend in crate::support::backends() {
        for offset in ["86400", "-5"] {
            let folder = Folder::new();
            let unshare = format!("unshare --time --fork --monotonic={offset}");
            let line =
                format!("{unshare} tracer --backend {backend} --format jsonl -o out sleep 0.3");
            let began = std::time::Instant::now();
            assert!(Run::of(&mut folder.command(&line)).status.success());
            let trace = Trace::of(Run::that_wrote(&folder.path().join("out")));
            let end = trace.of_type("exit")[0]["ts"].int();
            assert!(
                (300_000_000..began.elapsed().as_nanos() as u64).contains(&end),
                "{line}: {end}"
            );
        }
    }
}
