//! Finds the separate file that has a binary's symbols and lines.
//!
//! Wherever it is found, a file is used only if its build id is the binary's. For a binary that has
//! none, the checksum in its `.gnu_debuglink` must agree instead.
//!
//! The first of these that belongs to a stripped binary is used:
//!
//! 1. In each `--debug-dir`, and then in `/usr/lib/debug`: `.build-id/XX/REST.debug`, or the name in
//!    its `.gnu_debuglink`.
//! 2. In each `--debug-dir`: `NAME.debug`, or the unstripped `NAME`.
//! 3. The name in its `.gnu_debuglink`, beside it or in `.debug`.
//! 4. The servers in `DEBUGINFOD_URLS`.
//! 5. Its MiniDebugInfo, which has function names only.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tracer_record::Tid;

use super::elf::{AlternateLink, Elf};
use super::locate;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
/// How long a download may take, in seconds. A live trace waits for it.
const DOWNLOAD_TIME: &str = "20";

/// The places to look for debug files, beyond the usual ones.
#[derive(Clone, Default)]
pub struct DebugFiles {
    folders: Vec<PathBuf>,
    has_server: bool,
}

/// A binary whose debug file is wanted.
pub struct DebugFileQuery<'a> {
    pub path: &'a [u8],
    pub build_id: &'a [u8],
    /// The name and CRC-32 from its `.gnu_debuglink`.
    pub link: Option<(Vec<u8>, u32)>,
    /// A thread that has the binary mapped. Its root may differ from ours.
    pub tid: Option<Tid>,
}

/// A file that has been found to belong, and how to open it again.
pub struct DebugFile {
    pub file: File,
    pub path: Vec<u8>,
}

impl DebugFiles {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self {
            folders,
            has_server: std::env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.is_empty()),
        }
    }

    /// Whether the user has named any place to look.
    pub fn has_any(&self) -> bool {
        !self.folders.is_empty() || self.has_server
    }

    pub fn find(&self, wanted: &DebugFileQuery<'_>) -> Option<DebugFile> {
        self.candidates(wanted).into_iter().find_map(|path| wanted.open(&path))
    }

    /// Asks the servers of `DEBUGINFOD_URLS`, through elfutils' client and its cache.
    pub fn download(&self, wanted: &DebugFileQuery<'_>) -> Option<DebugFile> {
        if !self.has_server || wanted.build_id.is_empty() {
            return None;
        }
        let mut client = Command::new("debuginfod-find");
        client
            .args(["debuginfo", &hex(wanted.build_id)])
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        if std::env::var_os("DEBUGINFOD_MAXTIME").is_none() {
            client.env("DEBUGINFOD_MAXTIME", DOWNLOAD_TIME);
        }
        match client.output() {
            Ok(output) => wanted.open(Path::new(OsStr::from_bytes(output.stdout.trim_ascii_end()))),
            Err(error) => {
                log::info!(
                    "DEBUGINFOD_URLS is not used, since debuginfod-find cannot be run: {error}"
                );
                None
            }
        }
    }

    /// The file that `link` names. `source` is the path of the debug file that has that link.
    pub fn find_alternate(
        &self,
        tid: Option<Tid>,
        source: &[u8],
        link: &AlternateLink,
    ) -> Option<File> {
        let [source, path] = [source, &link.path].map(|path| Path::new(OsStr::from_bytes(path)));
        let name = Some((link.path.clone(), 0));
        let wanted = DebugFileQuery {
            path: source.as_os_str().as_bytes(),
            build_id: &link.build_id,
            link: name,
            tid,
        };
        // A path that is relative is so to the debug file itself, and not to a link that leads to it.
        let homes = [source.into()].into_iter().chain(source.canonicalize());
        let named = homes.filter_map(|home: PathBuf| Some(home.parent()?.join(path)));
        let found = named.chain(self.candidates(&wanted)).find_map(|path| wanted.open(&path));
        Some(found.or_else(|| self.download(&wanted))?.file)
    }

    fn candidates(&self, wanted: &DebugFileQuery<'_>) -> Vec<PathBuf> {
        let binary = Path::new(OsStr::from_bytes(
            wanted.path.strip_suffix(b" (deleted)").unwrap_or(wanted.path),
        ));
        let (home, name) = (
            binary.parent().unwrap_or(Path::new("/")),
            Path::new(binary.file_name().unwrap_or_default()),
        );
        // The link is the binary's own text, and may not lead out of the folders that we look in.
        let link = wanted
            .link
            .as_ref()
            .and_then(|(link, _)| Path::new(OsStr::from_bytes(link)).file_name());
        let mut paths = Vec::new();
        for folder in self.folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)]) {
            if let Some((first, rest)) = wanted.build_id.split_at_checked(1) {
                paths.push(folder.join(format!(".build-id/{}/{}.debug", hex(first), hex(rest))));
            }
            let mirror = folder.join(home.strip_prefix("/").unwrap_or(home));
            paths.extend(link.into_iter().flat_map(|link| [folder.join(link), mirror.join(link)]));
        }
        for folder in &self.folders {
            paths.extend([folder.join(name.with_added_extension("debug")), folder.join(name)]);
        }
        paths.extend(
            link.into_iter().flat_map(|link| [home.join(link), home.join(".debug").join(link)]),
        );
        paths
    }
}

impl DebugFileQuery<'_> {
    fn open(&self, path: &Path) -> Option<DebugFile> {
        let path = path.as_os_str().as_bytes();
        let file = locate::open_by_path(self.tid, path).find(|file| self.is_described_by(file))?;
        Some(DebugFile { file, path: path.into() })
    }

    fn is_described_by(&self, file: &File) -> bool {
        let Ok(elf) = Elf::parse(file) else { return false };
        let belongs = match (self.build_id, &self.link) {
            ([], Some((_, wanted))) => checksum(file).is_ok_and(|found| found == *wanted),
            ([], None) => false,
            (build_id, _) => elf.build_id().is_some_and(|found| found == build_id),
        };
        belongs && [".symtab", ".debug_line", ".debug_str"].iter().any(|name| elf.has(name))
    }
}

fn checksum(mut file: &File) -> io::Result<u32> {
    io::Seek::rewind(&mut file)?;
    let (mut reader, mut crc) = (BufReader::new(file), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        crc.update(bytes);
        let len = bytes.len();
        reader.consume(len);
    }
    Ok(crc.finalize())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
