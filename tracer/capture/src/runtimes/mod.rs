//! What we know of async runtimes, one folder each. None of it is an interface of theirs, so each
//! checks what it assumes against the program at hand.

pub mod tokio;
