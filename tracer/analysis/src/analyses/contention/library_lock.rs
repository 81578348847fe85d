//! What to say of a lock that a library keeps to itself, and that the program can neither shorten nor shard.

use tracer_record::code_names::plain_path;

use crate::findings::prelude::*;
use crate::model::snapshot::LockSnapshot;

/// `None` for a lock of the program's own.
pub fn remedy(lock: &LockSnapshot) -> Option<String> {
    let owner = lock.owner.as_ref()?;
    let path = owner.site.as_ref().map(|site| plain_path(&site.path));
    let is_in = |module: &str| path.iter().flat_map(|path| path.split("::")).any(|it| it == module);
    let is_of_stream =
        lock.variable.as_ref().is_some_and(|name| name.starts_with("std::io::stdio::"));
    Some(if is_of_stream {
        "gather each thread's output in a buffer of its own and write it in large pieces, or leave the writing to one thread".into()
    } else if owner.library == "tokio" && is_in("blocking") {
        "give tokio's blocking pool fewer and larger jobs: each spawn_blocking and each operation of tokio::fs takes this lock".into()
    } else if is_in("mpmc") || owner.library == "crossbeam_channel" {
        "this is the lock of a channel: send fewer and larger messages, or give each receiver a channel of its own".into()
    } else {
        format!(
            "the lock belongs to {}: call it less often or from fewer threads, or give threads instances of their own",
            owner.library
        )
    })
}

/// The sites through which threads have come to it, each with its share of the waiting.
pub fn callers(lock: &LockSnapshot) -> Option<String> {
    const NAMED: usize = 3;
    let shares = lock.sites.iter().take(NAMED);
    let shares: Vec<_> = shares
        .map(|row| format!("{}% in {}", percent(row.wait_ns, lock.wait_ns), row.site))
        .collect();
    (!shares.is_empty()).then(|| format!("of the waiting, {}", shares.join(", ")))
}
