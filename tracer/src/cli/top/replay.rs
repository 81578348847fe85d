//! The screen on a recording, which plays against the clock.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use tracer_capture::interrupt::{Cause, Interrupt, Signals};
use tracer_capture::live::TracerExit;
use tracer_record::{Flow, Nanos, RecordBuf, Sink, Source};
use tracer_recording::Reader;
use tracer_symbols::Renamer;
use tracer_views::top::{Keyboard, Link, Origin, Publisher, SECOND, Stage};

use super::{IDLE_POLL_INTERVAL, Top};
use crate::cli::opened::Opened;
use crate::cli::subject::{Needs, nanos};

struct Recording {
    reader: Box<Reader<BufReader<File>>>,
    size: Option<u64>,
}

impl Recording {
    fn open(top: &Top) -> Result<Self> {
        match top.subject.open(&top.select, Needs::default())? {
            Opened::Replay { reader, size, .. } => Ok(Self { reader, size }),
            Opened::Live(_) | Opened::Redacted(..) => bail!("a running program is not a recording"),
        }
    }
}

pub fn run(top: Top, keyboard: Keyboard) -> Result<TracerExit> {
    let (recording, interrupt) = (Recording::open(&top)?, Interrupt::default());
    interrupt.watch(Signals::block()?, None)?;
    let (top, link) = (Arc::new(top), Link::new());
    top.on_screen(keyboard, Origin::Recording, &link, || {
        // The player has a thread of its own, which nobody waits for, since a pipe may block it for
        // ever.
        let (top, to_player) = (top.clone(), link.clone());
        let player = std::thread::Builder::new().name("player".into());
        let player = player
            .spawn(move || play(&top, &to_player, recording))
            .context("cannot start a thread")?;
        while !link.controls().quit && interrupt.cause().is_none() {
            if player.is_finished() {
                return player.join().map_err(|_| anyhow!("the player has crashed"))?;
            }
            std::thread::sleep(IDLE_POLL_INTERVAL);
        }
        Ok(())
    })?;
    Ok(match interrupt.cause() {
        Some(Cause::Signal(signo)) => TracerExit::Signal(signo),
        _ => TracerExit::Status(0),
    })
}

/// Plays the recording, and returns only on failure. The model cannot go backwards, so such a seek
/// starts it again.
fn play(top: &Top, link: &Arc<Link>, mut recording: Recording) -> Result<()> {
    let can_rewind = recording.size.is_some() && !top.subject.reads_stdin();
    let mut position = 0;
    loop {
        let mut player = Player {
            link,
            publisher: top.publisher(link),
            can_rewind,
            position,
            fed: 0,
            moved: Instant::now(),
            is_seeking: true,
            percent: None,
        };
        position = player.play(recording, top.subject.renamer())?;
        recording = Recording::open(top)?;
    }
}

struct Player<'a> {
    link: &'a Link,
    publisher: Publisher,
    can_rewind: bool,
    /// Records up to this time are due.
    position: Nanos,
    /// The time of the last Record that the model has had.
    fed: Nanos,
    moved: Instant,
    is_seeking: bool,
    percent: Option<u64>,
}

impl Player<'_> {
    /// Plays until the user asks for an earlier time, and returns that time.
    fn play(
        &mut self,
        Recording { mut reader, size }: Recording,
        mut renamer: Renamer,
    ) -> Result<Nanos> {
        let (mut chunk, mut flow) = (RecordBuf::default(), Flow::More);
        while flow == Flow::More {
            self.percent = size.and_then(|size| (reader.bytes_read() * 100).checked_div(size));
            chunk.clear();
            flow = reader.pump(&mut renamer.before(&mut chunk))?;
            let mut records = chunk.records();
            while let Some(record) = records.advance() {
                let record = record?;
                self.position = self.position.max(self.publisher.feed.since);
                while record.ts > self.position {
                    self.arrive();
                    std::thread::sleep(IDLE_POLL_INTERVAL);
                    if let Some(earlier) = self.serve() {
                        return Ok(earlier);
                    }
                }
                // Rates are against a frame of a second before.
                if self.is_seeking
                    && (self.fed..record.ts).contains(&self.position.saturating_sub(SECOND))
                {
                    self.publisher.take_reading();
                }
                self.fed = self.fed.max(record.ts);
                self.publisher.feed.record(record)?;
            }
            // Where the model cannot keep up, or a pipe is behind, the clock waits for it.
            if !self.is_seeking {
                self.position = self.position.min(self.fed.saturating_add(SECOND));
            }
            if let Some(earlier) = self.serve() {
                return Ok(earlier);
            }
        }
        self.link.set_stage(Stage::Over("end of recording".into()));
        self.publisher.hurry();
        loop {
            let controls = self.link.take_controls();
            self.position = self.fed;
            if let Some(earlier) = self.seek(controls.seek.min(0)) {
                return Ok(earlier);
            }
            self.publisher.update(false, controls.focus);
            std::thread::sleep(IDLE_POLL_INTERVAL);
        }
    }

    fn arrive(&mut self) {
        if std::mem::take(&mut self.is_seeking) {
            self.moved = Instant::now();
            self.publisher.hurry();
        }
    }

    /// Moves the clock and updates the screen, or returns the earlier time that is asked for.
    fn serve(&mut self) -> Option<Nanos> {
        let controls = self.link.take_controls();
        let elapsed = std::mem::replace(&mut self.moved, Instant::now()).elapsed();
        if !controls.paused && !self.is_seeking {
            self.position =
                self.position.saturating_add(nanos(elapsed.mul_f64(2f64.powi(controls.speed))));
        }
        let earlier = self.seek(controls.seek);
        if self.is_seeking {
            self.link.set_stage(Stage::Seeking);
        } else if self.publisher.update(false, controls.focus) {
            self.link.set_stage(Stage::Playing { position: self.position, percent: self.percent });
        }
        earlier
    }

    fn seek(&mut self, by: i64) -> Option<Nanos> {
        let target = self.position.saturating_add_signed(by).max(self.publisher.feed.since);
        if by < 0 && !self.can_rewind {
            self.link.notify(
                "a pipe cannot be read again; to seek backwards, give --from a file".into(),
            );
        } else if by != 0 {
            self.position = target;
            self.is_seeking = true;
            return (by < 0).then_some(target);
        }
        None
    }
}
