//! `tracer dump`: what a daemon's flight recorder holds, into a file.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use tracer_capture::live::TracerExit;
use tracer_capture::socket::{self, Connection};
use tracer_record::units::Bytes;
use tracer_record::{Ending, Source};
use tracer_recording::Writer;

use super::output::{Access, Output, Standard};

#[derive(Args)]
pub struct Dump {
    /// The recording to write, by convention NAME.trec; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The daemon's socket [default: $TRACER_SOCKET, or /run/tracer/tracer.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl Dump {
    pub fn run(self) -> Result<TracerExit> {
        let mut output = Output::open(Some(&self.output), Standard::Out, Access::Private, None)?;
        output.refuse_terminal()?;
        let mut dump = Connection::dump(&self.socket.unwrap_or_else(socket::default_path))?;
        let mut writer = Writer::new(output.writer())?;
        let is_whole = dump.run(&mut writer)? != Ending::Cut;
        if !is_whole {
            output.publish_if_new()?;
            output.salvage();
        }
        ensure!(is_whole, "the daemon stopped or died during the dump; what came of it is kept");
        output.publish()?;
        log::info!("saved {}: {}", self.output.display(), Bytes(writer.bytes_written));
        Ok(TracerExit::Status(0))
    }
}
