//! What a running process's descriptors refer to, by `/proc`.

use std::cell::LazyCell;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStringExt;

use rustc_hash::FxHashMap;
use tracer_procfs as procfs;
use tracer_record::{FoundDescriptor, FoundSocket, OpenFiles, Pid, Socket, Target};

use crate::socket_diag;

/// The most descriptors that are listed, since all of them travel in one Record.
const MAX_DESCRIPTORS: usize = 1 << 16;
const MAX_PATH_BYTES: usize = 4 << 20;
/// The states of a socket in `/proc/net/tcp`.
const ESTABLISHED: &str = "01";
const LISTENING: &str = "0A";
/// The state of a connected socket in `/proc/net/unix`.
const CONNECTED: &str = "03";

struct ListedSocket {
    socket: Socket,
    serves_client: bool,
    backlog: u32,
}

/// The process's descriptors, or `None` where we may not look or they are too many.
pub fn list(pid: Pid) -> Option<Vec<FoundDescriptor>> {
    Some(look(pid)?.into_iter().map(|listed| listed.found).collect())
}

/// The files and pipes among the process's first descriptors, which is quick however many it has.
pub fn list_files(pid: Pid) -> Vec<FoundDescriptor> {
    const FIRST_DESCRIPTORS: i32 = 256;
    let found = |fd| {
        let link = fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?.into_os_string().into_vec();
        let is_pipe = link.starts_with(b"pipe:");
        let target = link.starts_with(b"/").then_some(Target::File(link));
        Some(FoundDescriptor { fd, target: target.or(is_pipe.then_some(Target::Pipe))? })
    };
    (0..FIRST_DESCRIPTORS).filter_map(found).collect()
}

/// The process's sockets. Unless `wants_all`, only those at which clients wait.
pub fn list_sockets(pid: Pid, wants_all: bool) -> Vec<FoundSocket> {
    let all = look(pid).unwrap_or_default();
    let is_epoll =
        |it: &&Listed| matches!(&it.found.target, Target::Other(kind) if kind == "eventpoll");
    let tokens = LazyCell::new(|| {
        all.iter()
            .filter(is_epoll)
            .flat_map(|it| epoll_set(pid, it.found.fd))
            .collect::<FxHashMap<_, _>>()
    });
    let activity = LazyCell::new(socket_diag::tcp_activity);
    let describe = |listed: &Listed| {
        let Target::Socket(socket) = &listed.found.target else { return None };
        let last =
            (wants_all && socket.peer.is_some()).then(|| activity.get(&listed.inode)).flatten();
        (wants_all || listed.backlog > 0).then(|| FoundSocket {
            fd: listed.found.fd,
            socket: socket.clone(),
            token: wants_all.then(|| tokens.get(&listed.found.fd).copied()).flatten(),
            has_sent_last: last.map(|it| it.has_sent_last),
            quiet_for: last.map_or(0, |it| it.quiet_for),
            backlog: listed.backlog,
        })
    };
    all.iter().filter_map(describe).collect()
}

/// The descriptors in an epoll set, with their tokens.
fn epoll_set(pid: Pid, fd: i32) -> Vec<(i32, u64)> {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).unwrap_or_default();
    let member = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tfd:", fd, "events:", _, "data:", token, ..] => {
            fd.parse().ok().zip(u64::from_str_radix(token, 16).ok())
        }
        _ => None,
    };
    info.lines().filter_map(member).collect()
}

pub fn count(pid: Pid) -> usize {
    procfs::ids_in(&format!("/proc/{pid}/fd")).len()
}

pub fn sum_up(pid: Pid) -> Option<OpenFiles> {
    let all = look(pid)?;
    let held = all.iter().filter(|listed| !listed.serves_client).map(|listed| &listed.found);
    let newest = held.clone().max_by_key(|found| found.fd).map(|found| found.target.clone());
    Some(OpenFiles { all: all.len() as u64, held: held.count() as u64, newest })
}

struct Listed {
    found: FoundDescriptor,
    /// It is a connection that the process has accepted, and whose client is still there.
    serves_client: bool,
    /// These two are of a socket.
    inode: u32,
    backlog: u32,
}

fn look(pid: Pid) -> Option<Vec<Listed>> {
    let folder = format!("/proc/{pid}/fd");
    fs::read_dir(&folder).ok()?;
    let mut sockets = SocketTables::of(pid);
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
        let (mut serves_client, mut socket_inode, mut backlog) = (false, 0, 0);
        let target = match text
            .split_once(':')
            .map(|(kind, rest)| (kind, rest.trim_matches(['[', ']'])))
        {
            Some(("pipe", _)) => Target::Pipe,
            Some(("socket", inode)) => {
                let unknown =
                    || Socket { protocol: "socket".into(), is_datagram: true, ..Socket::default() };
                let listed = sockets.get(inode);
                serves_client = listed.is_some_and(|listed| listed.serves_client);
                (socket_inode, backlog) =
                    (inode.parse().unwrap_or(0), listed.map_or(0, |it| it.backlog));
                Target::Socket(listed.map_or_else(unknown, |listed| listed.socket.clone()))
            }
            Some(("anon_inode", kind)) => Target::Other(kind.into()),
            _ => Target::File(link),
        };
        found.push(Listed {
            found: FoundDescriptor { fd: fd as i32, target },
            serves_client,
            inode: socket_inode,
            backlog,
        });
    }
    Some(found)
}

/// The sockets of a process's network namespace, by inode. A table is read only once it is needed, since
/// either of TCP's takes milliseconds however few sockets there are.
struct SocketTables {
    pid: Pid,
    unread: std::slice::Iter<'static, &'static str>,
    known: FxHashMap<String, ListedSocket>,
}

impl SocketTables {
    fn of(pid: Pid) -> Self {
        let unread = ["unix", "udp", "udp6", "tcp", "tcp6"].iter();
        Self { pid, unread, known: FxHashMap::default() }
    }

    fn get(&mut self, inode: &str) -> Option<&ListedSocket> {
        while !self.known.contains_key(inode) {
            let name = self.unread.next()?;
            let table = fs::read(format!("/proc/{}/net/{name}", self.pid)).unwrap_or_default();
            let table = String::from_utf8_lossy(&table);
            match name.trim_end_matches('6') {
                "unix" => self.known.extend(table.lines().filter_map(unix_socket)),
                protocol => self.known.extend(internet_sockets(protocol, &table)),
            }
        }
        self.known.get(inode)
    }
}

fn internet_sockets(protocol: &str, table: &str) -> Vec<(String, ListedSocket)> {
    let rows = table.lines().filter_map(|line| {
        let [_, local, peer, state, queues, .., inode] =
            line.split_whitespace().take(10).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let unread = u32::from_str_radix(queues.split_once(':')?.1, 16).ok()?;
        Some((address(local)?, address(peer)?, state, inode, unread))
    });
    let listeners: FxHashMap<_, _> = rows
        .clone()
        .filter(|row| row.2 == LISTENING)
        .map(|(local, ..)| (local.port(), local))
        .collect();
    let describe =
        |(local, peer, state, inode, unread): (SocketAddr, SocketAddr, &str, &str, u32)| {
            let serves_client = state == ESTABLISHED && listeners.contains_key(&local.port());
            let (local, peer) = match listeners.get(&local.port()) {
                _ if peer.port() == 0 => (Some(local.to_string()), None),
                Some(listener) => (Some(listener.to_string()), Some(peer.ip().to_string())),
                None => (None, Some(peer.to_string())),
            };
            let socket =
                Socket { protocol: protocol.into(), is_datagram: protocol == "udp", local, peer };
            (
                inode.into(),
                ListedSocket {
                    socket,
                    serves_client,
                    backlog: if state == LISTENING {
                        unread
                    } else {
                        (serves_client && unread > 0).into()
                    },
                },
            )
        };
    rows.map(describe).collect()
}

/// Parses an address such as `0100007F:1F90`. Each word of the address is printed as this machine would
/// load it.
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

fn unix_socket(line: &str) -> Option<(String, ListedSocket)> {
    let [_, _, _, _, kind, state, inode, ref path @ ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_datagram = kind.parse() != Ok(libc::SOCK_STREAM);
    let local = (!path.is_empty()).then(|| path.join(" "));
    // An accepted connection has its listener's path.
    let serves_client = state == CONNECTED && local.is_some();
    let socket = Socket { protocol: "unix".into(), is_datagram, local, peer: None };
    Some((inode.into(), ListedSocket { socket, serves_client, backlog: 0 }))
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
