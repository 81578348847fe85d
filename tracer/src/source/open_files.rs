//! What a running process's descriptors refer to, by `/proc`.

use std::cell::LazyCell;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStringExt;

use rustc_hash::FxHashMap;

use super::procfs;
use crate::record::{FoundDescriptor, Pid, Socket, Target};

/// All of them travel in one Record.
const MAX_DESCRIPTORS: usize = 1 << 16;
const MAX_PATH_BYTES: usize = 4 << 20;
/// The states of a socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// `None` where we may not look, or they are too many.
pub fn list(pid: Pid) -> Option<Vec<FoundDescriptor>> {
    let folder = format!("/proc/{pid}/fd");
    fs::read_dir(&folder).ok()?;
    let sockets = LazyCell::new(|| sockets(pid));
    let mut found = Vec::new();
    let mut path_bytes = 0;
    for fd in procfs::ids_in(&folder) {
        let Ok(link) = fs::read_link(format!("{folder}/{fd}")) else { continue };
        let link = link.into_os_string().into_vec();
        path_bytes += link.len();
        if found.len() == MAX_DESCRIPTORS || path_bytes > MAX_PATH_BYTES {
            return None;
        }
        let text = String::from_utf8_lossy(&link);
        let target = match text
            .split_once(':')
            .map(|(kind, rest)| (kind, rest.trim_matches(['[', ']'])))
        {
            Some(("pipe", _)) => Target::Pipe,
            Some(("socket", inode)) => {
                let unknown =
                    || Socket { protocol: "socket".into(), is_datagram: true, ..Socket::default() };
                Target::Socket(sockets.get(inode).cloned().unwrap_or_else(unknown))
            }
            Some(("anon_inode", kind)) => Target::Other(kind.into()),
            _ => Target::File(link),
        };
        found.push(FoundDescriptor { fd: fd as i32, target });
    }
    Some(found)
}

/// Those of the process's network namespace, by inode.
fn sockets(pid: Pid) -> FxHashMap<String, Socket> {
    let table = |name: &str| {
        String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/net/{name}")).unwrap_or_default())
            .into_owned()
    };
    let mut all = FxHashMap::default();
    for protocol in ["tcp", "udp"] {
        all.extend(internet_sockets(
            protocol,
            &(table(protocol) + &table(&format!("{protocol}6"))),
        ));
    }
    all.extend(table("unix").lines().filter_map(unix_socket));
    all
}

fn internet_sockets(protocol: &str, table: &str) -> Vec<(String, Socket)> {
    let rows = table.lines().filter_map(|line| {
        let [_, local, peer, state, .., inode] =
            line.split_whitespace().take(10).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some((address(local)?, address(peer)?, state == LISTENING, inode))
    });
    let listeners: FxHashMap<_, _> =
        rows.clone().filter(|row| row.2).map(|(local, ..)| (local.port(), local)).collect();
    let describe = |(local, peer, _, inode): (SocketAddr, SocketAddr, bool, &str)| {
        let (local, peer) = match listeners.get(&local.port()) {
            _ if peer.port() == 0 => (Some(local.to_string()), None),
            Some(listener) => (Some(listener.to_string()), Some(peer.ip().to_string())),
            None => (None, Some(peer.to_string())),
        };
        (
            inode.into(),
            Socket { protocol: protocol.into(), is_datagram: protocol == "udp", local, peer },
        )
    };
    rows.map(describe).collect()
}

/// `0100007F:1F90`. Each word of the address is printed as this machine would load it.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..ip.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(ip.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

fn unix_socket(line: &str) -> Option<(String, Socket)> {
    let [_, _, _, _, kind, _, inode, ref path @ ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_datagram = kind.parse() != Ok(libc::SOCK_STREAM);
    let local = (!path.is_empty()).then(|| path.join(" "));
    Some((inode.into(), Socket { protocol: "unix".into(), is_datagram, local, peer: None }))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn each_end_of_a_connection_is_named_by_the_port_that_listens() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap().to_string();
        let client = TcpStream::connect(&server).unwrap();
        let (accepted, _) = listener.accept().unwrap();

        let found = list(std::process::id()).unwrap();
        let ends = |fd| match &found.iter().find(|found| found.fd == fd).unwrap().target {
            Target::Socket(socket) => (socket.local.as_deref(), socket.peer.as_deref()),
            other => panic!("{other:?}"),
        };
        assert_eq!(ends(listener.as_raw_fd()), (Some(&*server), None));
        assert_eq!(ends(client.as_raw_fd()), (None, Some(&*server)));
        assert_eq!(ends(accepted.as_raw_fd()), (Some(&*server), Some("127.0.0.1")));
    }
}
