//! For `-yy`: the device, the socket's addresses or the process behind a descriptor.
//!
//! A client of the daemon gets these bytes. So each field is read only from a struct that has it.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use tracer_ebpf::capture::{AF_NETLINK, Details};
use tracer_ebpf::config::ABSENT;

use crate::kernel::{offset, opaque, read};
use crate::{path, task};

const S_IFMT: u32 = 0o170_000;
const S_IFSOCK: u32 = 0o140_000;
const S_IFBLK: u32 = 0o060_000;
const S_IFCHR: u32 = 0o020_000;
const MINOR_BITS: u32 = 20;

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

#[inline(never)]
pub fn describe(file: u64, details: &mut Details) -> u32 {
    // A read that fails fills its buffer with zeros.
    copy(details, 0, size_of::<Details>() as u64);
    let inode: u64 = read(file + offset!(file_inode));
    let private: u64 = read(file + offset!(file_private));
    details.file_type = u32::from(read::<u16>(inode + offset!(inode_mode))) & S_IFMT;
    match path::file_system(file) {
        path::SOCKFS_MAGIC if details.file_type == S_IFSOCK && private != 0 => {
            describe_socket(read(private + offset!(socket_sock)), details)
        }
        path::PID_FS_MAGIC => details.id = task::number_of(read(inode + offset!(inode_private))),
        // Before Linux 6.9, a pidfd has no file system of its own.
        path::ANON_INODE_FS_MAGIC if path::is_named(file, *b"[pidfd]\0") => {
            details.id = task::number_of(private)
        }
        _ if matches!(details.file_type, S_IFCHR | S_IFBLK) => {
            let device: u32 = read(inode + offset!(inode_device));
            details.major = device >> MINOR_BITS;
            details.minor = device % (1 << MINOR_BITS);
        }
        _ => {}
    }
    0
}

#[inline(always)]
fn describe_socket(sock: u64, details: &mut Details) {
    let is_present = |offset: u64| offset != u64::from(ABSENT);
    details.family = read(sock + offset!(sock_family));
    details.socket_type = read(sock + offset!(sock_type));
    details.protocol = read(sock + offset!(sock_protocol));
    match details.family {
        AF_INET => describe_ends(sock, offset!(sock_local_ip), offset!(sock_peer_ip), 4, details),
        AF_INET6 if is_present(offset!(sock_local_ip6)) => {
            describe_ends(sock, offset!(sock_local_ip6), offset!(sock_peer_ip6), 16, details)
        }
        AF_UNIX if is_present(offset!(unix_peer)) => describe_unix(sock, details),
        AF_NETLINK if is_present(offset!(netlink_port)) => {
            details.id = read(sock + offset!(netlink_port))
        }
        _ => {}
    }
}

#[inline(always)]
fn describe_ends(sock: u64, local: u64, peer: u64, len: u64, details: &mut Details) {
    details.local_port = read(sock + offset!(sock_local_port));
    details.peer_port = u16::from_be(read(sock + offset!(sock_peer_port)));
    copy(&mut details.local_ip, sock + local, len);
    copy(&mut details.peer_ip, sock + peer, len);
}

#[inline(always)]
fn describe_unix(sock: u64, details: &mut Details) {
    /// The size of the family, which an address begins with.
    const FAMILY: u64 = 2;
    let peer: u64 = read(sock + offset!(unix_peer));
    let peer_socket: u64 = read(peer + offset!(sock_socket));
    details.peer_inode = path::inode_number(read(peer_socket + offset!(socket_file)));
    let address: u64 = read(sock + offset!(unix_address));
    let len = u64::from(read::<u32>(address + offset!(unix_address_len)));
    let len = len.saturating_sub(FAMILY).min(details.name.len() as u64);
    details.name_len = len as u16;
    copy(&mut details.name, address + offset!(unix_address_name) + FAMILY, len);
}

#[inline(always)]
fn copy<T: zerocopy::FromBytes>(to: &mut T, from: u64, len: u64) {
    let len = opaque(len);
    if len <= size_of::<T>() as u64 {
        // SAFETY: no more than a `T` is written, and any bytes are one.
        unsafe { bpf_probe_read_kernel((&raw mut *to).cast(), len as u32, from as *const c_void) };
    }
}
