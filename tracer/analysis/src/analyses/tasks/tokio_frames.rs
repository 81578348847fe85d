//! What the functions on a stack say of a thread that is in a task.

use tracer_record::code_names::plain_path;

/// Whether a wait in this function is the runtime's own affair, such as for the lock of one of its queues.
pub fn is_runtimes_own(function: &str) -> bool {
    let path = plain_path(function);
    path.starts_with("tokio::") || path.starts_with("mio::")
}

/// Whether a thread with this stack, innermost first, is one that other tasks rely on.
///
/// `Handle::block_on` enters the runtime again on a thread that is free to block, and the thread then
/// looks like a worker. But on a worker the innermost thing that the runtime has begun is a poll.
pub fn is_on_a_worker<'a>(functions: impl Iterator<Item = &'a str>) -> bool {
    let mut paths = functions.filter(|function| function.contains("tokio::")).map(plain_path);
    let verdict = paths.find_map(|path| {
        let is_block_on = path.starts_with("tokio::")
            && (path.contains("::block_on") || path.contains("::block_in_place"));
        let is_poll = ["raw::poll", "harness::", "core::Core::poll"].iter().any(|name| {
            path.strip_prefix("tokio::runtime::task::").is_some_and(|rest| rest.starts_with(name))
        });
        (is_block_on || is_poll).then_some(is_poll)
    });
    verdict.unwrap_or(true)
}
