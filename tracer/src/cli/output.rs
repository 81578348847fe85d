//! Where results go. A file is written beside its destination and renamed into place, so that a run
//! that fails leaves an existing file as it was.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use tracer_capture::interrupt::watch_write;
use tracer_capture::launch::{Identity, Inherited};
use tracer_views::Palette;

use super::Usage;
use super::draft::Draft;
use super::pipe::Reader;

const BUFFER: usize = 128 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standard {
    Out,
    Err,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Mode 0600, for whatever holds calls, with their paths, arguments and the start of every buffer.
    Private,
    ByUmask,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Color {
    #[default]
    Auto,
    Always,
    Never,
}

pub struct Output {
    writer: Writer,
    standard: Option<Standard>,
    is_terminal: bool,
    draft: Option<Draft>,
    /// The device and inode of the file or pipe that it writes to, or will replace.
    inode: Option<(u64, u64)>,
}

/// Names the output in each error. Views that share an output have a clone each.
#[derive(Clone)]
pub struct Writer(Rc<(RefCell<BufWriter<StallWatchedFile>>, String)>);

/// A file whose writes may be seen to stall.
struct StallWatchedFile {
    file: File,
    /// The command that reads the pipe. Dropping it waits for that command, after `file` has been
    /// closed.
    _reader: Option<Reader>,
}

pub fn refuse_to_replace(output: Option<&Path>, input: Option<&Path>) -> Result<()> {
    let identity = |path: &Path| {
        fs::metadata(path)
            .ok()
            .filter(|found| found.is_file())
            .map(|found| (found.dev(), found.ino()))
    };
    if let Some(output) = output
        && identity(output).is_some()
        && identity(output) == input.and_then(identity)
    {
        bail!(Usage(format!(
            "{} is both the input and the output; give -o another file",
            output.display()
        )));
    }
    Ok(())
}

impl Output {
    /// Opens the output now, so that it fails before any command has been started. `-` is standard
    /// output.
    pub fn open(
        path: Option<&Path>,
        otherwise: Standard,
        access: Access,
        input: Option<&Path>,
    ) -> Result<Self> {
        let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
            return Self::standard(if path.is_some() { Standard::Out } else { otherwise });
        };
        let name = path.display().to_string();
        if let [b'|' | b'!', command @ ..] = path.as_os_str().as_bytes() {
            let (pipe, reader) = Reader::start(OsStr::from_bytes(command))?;
            return Ok(Self::new(
                StallWatchedFile { file: pipe, _reader: Some(reader) },
                name,
                None,
                None,
            ));
        }
        refuse_to_replace(Some(path), input)?;
        let (file, draft) = create(path, access)
            .with_context(|| format!("cannot write to {name} (choose another with -o)"))?;
        Ok(Self::new(file.into(), name, None, draft))
    }

    /// Adds to the end of a private file, which need not exist.
    pub fn append(path: &Path, input: Option<&Path>) -> Result<Self> {
        if !path.is_file() {
            return Self::open(Some(path), Standard::Err, Access::Private, input);
        }
        refuse_to_replace(Some(path), input)?;
        let name = path.display().to_string();
        let file = OpenOptions::new().append(true).open(path);
        let file =
            file.with_context(|| format!("cannot write to {name} (choose another with -o)"))?;
        Ok(Self::new(file.into(), name, None, None))
    }

    fn standard(which: Standard) -> Result<Self> {
        let (out, err) = (io::stdout(), io::stderr());
        let (fd, number, name): (BorrowedFd<'_>, _, _) = match which {
            Standard::Out => (out.as_fd(), 1, "standard output"),
            Standard::Err => (err.as_fd(), 2, "standard error"),
        };
        ensure!(
            !Inherited::get().was_closed(number),
            "cannot write to {name}: it is closed; name a file with -o"
        );
        Ok(Self::new(File::from(fd.try_clone_to_owned()?).into(), name.into(), Some(which), None))
    }

    fn new(
        watched: StallWatchedFile,
        name: String,
        standard: Option<Standard>,
        draft: Option<Draft>,
    ) -> Self {
        let file = &watched.file;
        let target = match &draft {
            Some(draft) => fs::metadata(&draft.destination),
            None => file.metadata(),
        };
        // Any number of outputs can share a terminal, or /dev/null.
        let is_device = |found: &Metadata| found.file_type().is_char_device();
        let target = target.ok().filter(|found| !is_device(found));
        let is_terminal = file.is_terminal();
        Self {
            writer: Writer(Rc::new((BufWriter::with_capacity(BUFFER, watched).into(), name))),
            standard,
            is_terminal,
            draft,
            inode: target.map(|found| (found.dev(), found.ino())),
        }
    }

    /// Whether the two would be mixed up, or one would replace the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        let drafts = self.draft.as_ref().zip(other.draft.as_ref());
        drafts.is_some_and(|(ours, theirs)| ours.destination == theirs.destination)
            || (self.inode.is_some() && self.inode == other.inode)
    }

    pub fn writer(&self) -> Writer {
        self.writer.clone()
    }

    pub fn is_stdout(&self) -> bool {
        self.standard == Some(Standard::Out)
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// The width in columns, if the output is a terminal.
    pub fn width(&self) -> Option<usize> {
        let (columns, _) = terminal_size::terminal_size().filter(|_| self.is_terminal())?;
        Some(columns.0.into())
    }

    pub fn refuse_terminal(&self) -> Result<()> {
        ensure!(
            !self.is_terminal,
            Usage("this output is not for a terminal; name a file with -o".into())
        );
        Ok(())
    }

    pub fn palette(&self, color: Color) -> Palette {
        color.palette(self.is_terminal)
    }

    /// Puts the file in place now, if that overwrites nothing, so that it is there should we be killed.
    pub fn publish_if_new(&mut self) -> Result<()> {
        if self.draft.as_ref().is_some_and(|draft| draft.destination.exists()) {
            Ok(())
        } else {
            self.publish()
        }
    }

    /// Puts the file in place. Writing may go on.
    pub fn publish(&mut self) -> Result<()> {
        self.writer.flush()?;
        self.draft.take().map_or(Ok(()), Draft::replace_destination)
    }

    /// Puts the file in place, and fails if one has come to be there.
    pub fn publish_as_new(&mut self) -> Result<()> {
        self.writer.flush()?;
        self.draft.take().map_or(Ok(()), Draft::create_destination)
    }

    /// After a failure, keeps under its draft's name a file that cannot be made again.
    pub fn salvage(&mut self) {
        if let Some(draft) = self.draft.take() {
            draft.keep();
        }
    }

    /// Keeps the draft likewise if a signal ends the tracer.
    pub fn salvage_if_interrupted(&self) {
        if let Some(draft) = &self.draft {
            draft.keep_if_interrupted();
        }
    }
}

fn create(path: &Path, access: Access) -> io::Result<(File, Option<Draft>)> {
    let existing = fs::metadata(path).ok();
    let is_special = existing.as_ref().is_some_and(|found| {
        !found.is_file() || path.starts_with("/dev/fd") || path.starts_with("/proc")
    });
    if is_special || path == Path::new("/dev/stdout") || path == Path::new("/dev/stderr") {
        return Ok((OpenOptions::new().append(true).open(path)?, None));
    }
    if existing.is_some() {
        // A rename would replace even a file that is not ours to write.
        OpenOptions::new().write(true).open(path)?;
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::IsADirectory.into());
    };
    let dir = fs::canonicalize(dir)?;
    let mode = if access == Access::Private {
        0o600
    } else {
        existing.map_or(0o666, |found| found.mode() & 0o777)
    };
    let open = |path: &Path| OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    let prefix: String = name.to_string_lossy().chars().take(50).chain(['.']).collect();
    let (file, draft) = tempfile::Builder::new()
        .prefix(&prefix)
        .suffix(".partial")
        .make_in(&dir, open)?
        .into_parts();
    if let Some(user) = Identity::behind_sudo() {
        // Some file systems have no owners, and the file is no less written for that.
        let _ = fchown(&file, Some(user.uid.as_raw()), Some(user.gid.as_raw()));
    }
    Ok((file, Some(Draft::new(draft, dir.join(name))?)))
}

impl Color {
    pub fn palette(self, is_terminal: bool) -> Palette {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Palette {
            enabled: matches!(self, Self::Always)
                || (matches!(self, Self::Auto) && is_terminal && !is_refused),
        }
    }
}

impl Writer {
    fn named<T>(
        &self,
        act: impl FnOnce(&mut BufWriter<StallWatchedFile>) -> io::Result<T>,
    ) -> io::Result<T> {
        let (file, name) = &*self.0;
        act(&mut file.borrow_mut()).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to {name}: {error}"))
        })
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.named(|file| file.write_all(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.named(BufWriter::flush)
    }
}

impl From<File> for StallWatchedFile {
    fn from(file: File) -> Self {
        Self { file, _reader: None }
    }
}

impl Write for StallWatchedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        watch_write(|| self.file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
