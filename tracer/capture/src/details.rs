//! For `-yy` under ptrace: the device, the socket's addresses or the process behind a descriptor.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nix::sys::socket::{self, SockaddrStorage, UnixAddr};
use tracer_ebpf::capture::Details;
use tracer_procfs as procfs;
use tracer_record::Tid;
use zerocopy::FromZeros;

use super::process::PidFd;
use super::socket_diag;

pub fn describe(tid: Tid, fd: i32) -> Option<Details> {
    let metadata = fs::metadata(format!("/proc/{tid}/fd/{fd}")).ok()?;
    let mut details = Details::new_zeroed();
    details.file_type = metadata.mode() & libc::S_IFMT;
    match details.file_type {
        libc::S_IFCHR | libc::S_IFBLK => {
            details.major = libc::major(metadata.rdev());
            details.minor = libc::minor(metadata.rdev());
        }
        libc::S_IFSOCK => {
            // Asking a copy takes the same time however many sockets the machine has.
            let copy = PidFd::open(procfs::process_of(tid)?).ok()?.copy_descriptor(fd).ok()?;
            describe_socket(&copy, metadata.ino(), &mut details)?;
        }
        _ => details.id = process_of_pidfd(tid, fd).unwrap_or(0),
    }
    Some(details)
}

fn process_of_pidfd(tid: Tid, fd: i32) -> Option<u32> {
    let info = fs::read_to_string(format!("/proc/{tid}/fdinfo/{fd}")).ok()?;
    info.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()
}

fn describe_socket(socket: &OwnedFd, inode: u64, details: &mut Details) -> Option<()> {
    let fd = socket.as_raw_fd();
    details.family = option(socket, libc::SO_DOMAIN)?;
    details.socket_type = option(socket, libc::SO_TYPE)?;
    details.protocol = option(socket, libc::SO_PROTOCOL)?;
    if i32::from(details.family) == libc::AF_UNIX {
        let address: UnixAddr = socket::getsockname(fd).ok()?;
        let name = match address.as_abstract() {
            Some(name) => [&[0], name].concat(),
            None => {
                address.path().map(|path| path.as_os_str().as_bytes().into()).unwrap_or_default()
            }
        };
        details.name.get_mut(..name.len())?.copy_from_slice(&name);
        details.name_len = name.len() as u16;
        details.peer_inode = socket_diag::unix_peer(inode as u32).unwrap_or(0).into();
        return Some(());
    }
    let local = socket::getsockname::<SockaddrStorage>(fd).ok();
    details.id = local.and_then(|local| Some(local.as_netlink_addr()?.pid())).unwrap_or(0);
    (details.local_ip, details.local_port) = local.and_then(ip_and_port).unwrap_or_default();
    (details.peer_ip, details.peer_port) =
        socket::getpeername(fd).ok().and_then(ip_and_port).unwrap_or_default();
    Some(())
}

/// Reads an option of `SOL_SOCKET` that holds a small int.
fn option(socket: &OwnedFd, name: i32) -> Option<u16> {
    let (mut value, mut len) = (0i32, size_of::<i32>() as libc::socklen_t);
    // SAFETY: both pointers are to live locals, and `len` is the size of the first.
    let outcome = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            name,
            (&raw mut value).cast(),
            &raw mut len,
        )
    };
    (outcome == 0).then_some(value as u16)
}

fn ip_and_port(address: SockaddrStorage) -> Option<([u8; 16], u16)> {
    let four = address.as_sockaddr_in().map(|&address| SocketAddr::from(address));
    let address = four.or_else(|| address.as_sockaddr_in6().map(|&address| address.into()))?;
    let mut octets = [0; 16];
    match address.ip() {
        IpAddr::V4(ip) => octets[..4].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => octets = ip.octets(),
    }
    Some((octets, address.port()))
}
