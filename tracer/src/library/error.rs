//! The library's errors.

use std::io;

use tracer_recording::{BadHeader, Unopened};

/// Why a recording could not be read, or not to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be opened or read.
    #[error("cannot read the recording: {0}")]
    Io(#[from] io::Error),
    /// The input is empty, or something else than a recording.
    #[error("the input is not a recording")]
    NotARecording,
    /// A later release has written it, in a format that this one does not know.
    #[error("the recording is of format version {version}; use a newer tracer")]
    NewerFormat {
        /// The version of the format, which is not that of the release.
        version: u32,
    },
    /// The recording is damaged or cut short. All of it that is intact has been given before this.
    #[error("the recording is damaged or cut short")]
    Incomplete,
}

impl Error {
    /// The reader fails only for a bad header, or because its input has failed.
    pub(super) fn from_reading(error: anyhow::Error) -> Self {
        match error.downcast_ref::<Unopened>().map(|unopened| unopened.why) {
            Some(BadHeader::Empty | BadHeader::NotARecording) => Self::NotARecording,
            Some(BadHeader::CutShort) => Self::Incomplete,
            Some(BadHeader::NewerFormat(version)) => Self::NewerFormat { version },
            None => Self::Io(error.downcast().unwrap_or_else(io::Error::other)),
        }
    }
}
