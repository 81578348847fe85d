//! The file, pipe or peer at the other end of a descriptor, as reports name it.

use std::fmt;
use std::rc::Rc;

use tracer_record::escape::Escaped;
use tracer_record::{Socket, Target};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Known(Rc<Target>),
    /// Only its number is known.
    Unknown(i32),
    /// A file that is known by its index among those of an io_uring.
    Registered(i32),
    /// All that there was no room for.
    Other,
}

impl Endpoint {
    /// The name of the sum of all that there was no room for.
    pub const OTHER: &str = "(other)";

    pub fn is_serving(&self) -> bool {
        matches!(self, Self::Known(it) if matches!(**it, Target::Socket(Socket { local: Some(_), .. })))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Known(target) => match **target {
                Target::File(_) => "file",
                Target::Pipe => "pipe",
                Target::Socket(_) => "socket",
                Target::Other(_) => "other",
            },
            _ => "unknown",
        }
    }

    pub fn is_tcp(&self) -> bool {
        matches!(self, Self::Known(it) if matches!(&**it, Target::Socket(it) if it.protocol.starts_with("tcp")))
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::Known(target) if matches!(**target, Target::File(_)))
    }

    /// Whether two reads or writes in a row come to the same as one that is larger.
    pub fn is_stream(&self) -> bool {
        match self {
            Self::Known(target) => {
                matches!(
                    **target,
                    Target::File(_)
                        | Target::Pipe
                        | Target::Socket(Socket { is_datagram: false, .. })
                )
            }
            _ => matches!(self, Self::Unknown(0..=2)),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = match self {
            Self::Known(target) => target,
            Self::Unknown(0) => return f.write_str("standard input"),
            Self::Unknown(1) => return f.write_str("standard output"),
            Self::Unknown(2) => return f.write_str("standard error"),
            Self::Unknown(fd) => return write!(f, "descriptor {fd}"),
            Self::Registered(index) => return write!(f, "registered file {index}"),
            Self::Other => return f.write_str(Self::OTHER),
        };
        let text = match &**target {
            Target::File(path) => return Escaped(path).fmt(f),
            Target::Pipe => "pipe".into(),
            Target::Other(kind) => format!("[{kind}]"),
            Target::Socket(Socket { protocol, local, peer, .. }) => match (local, peer) {
                (Some(local), Some(peer)) => format!("{protocol} {local} with {peer}"),
                (Some(local), None) => format!("{protocol} {local}"),
                (None, Some(peer)) => format!("{protocol} to {peer}"),
                (None, None) if protocol == "socket" => protocol.clone(),
                (None, None) => format!("{protocol} socket"),
            },
        };
        Escaped(text.as_bytes()).fmt(f)
    }
}
