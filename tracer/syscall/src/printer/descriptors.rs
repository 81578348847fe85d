//! A descriptor, and for `-y` and `-yy` what it refers to.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX};
use tracer_ebpf::capture::Details;

use super::{Bytes, Printer, Text};
use crate::table::NETLINK_PROTOCOLS;

impl Printer<'_> {
    pub fn descriptor(&mut self, fd: i32) -> &mut Self {
        self.number(fd);
        if fd >= 0 && self.style.descriptors.any() {
            self.description(fd);
        }
        self
    }

    /// The descriptor that a relative path starts from.
    pub fn directory(&mut self, fd: i32) -> &mut Self {
        if fd != libc::AT_FDCWD {
            return self.descriptor(fd);
        }
        self.either(|p| p.number(fd), |p| p.text("AT_FDCWD"));
        if self.style.descriptors.paths {
            self.description(fd);
        }
        self
    }

    pub fn details(&self, fd: i32) -> Option<Details> {
        let at_entry = self.call.entry.details(fd);
        self.find(|memory| memory.details(fd)).or(at_entry)
    }

    fn description(&mut self, fd: i32) {
        // What the call itself opens under this number, as `dup2` does, is not what it was given.
        let is_replaced = !self.at_exit && self.succeeded() && self.returned() == fd as u64;
        let at_entry = || self.call.entry.descriptor(fd);
        let path = if is_replaced { at_entry() } else { self.find(|memory| memory.descriptor(fd)) };
        let Some(path) = path else { return };
        let wanted = self.style.descriptors;
        let details = self.details(fd);
        let socket_inode = path.strip_prefix(b"socket:[").and_then(|rest| rest.strip_suffix(b"]"));
        if let Some((details, inode)) = details.zip(socket_inode).filter(|_| wanted.sockets)
            && let Some(protocol) = protocol_name(&details)
        {
            self.text("<").text(protocol).text(":[").socket(&details, inode).text("]>");
            return;
        }
        if let Some(Details { id: pid @ 1.., family: 0, .. }) = details.filter(|_| wanted.pidfds) {
            self.text("<pid:").task(pid as i32).text(">");
            return;
        }
        let device = details.filter(|_| wanted.devices).and_then(|it| match it.file_type {
            libc::S_IFCHR => Some(("<char ", it)),
            libc::S_IFBLK => Some(("<block ", it)),
            _ => None,
        });
        if !wanted.paths && device.is_none() {
            return;
        }
        let live = path.strip_suffix(b" (deleted)");
        self.text("<").escaped(live.unwrap_or(path), b"<>");
        if let Some((kind, Details { major, minor, .. })) = device {
            self.text(kind).number(major).text(":").number(minor).text(">");
        }
        self.text(">").text_if(live.is_some(), "(deleted)");
    }

    /// Writes a socket's addresses. One that has none yet is known by its inode.
    fn socket(&mut self, socket: &Details, inode: &[u8]) -> &mut Self {
        match i32::from(socket.family) {
            AF_INET | AF_INET6 if socket.local_port != 0 => {
                self.endpoint(socket, socket.local_ip, socket.local_port);
                if socket.peer_port != 0 {
                    self.text("->").endpoint(socket, socket.peer_ip, socket.peer_port);
                }
                self
            }
            AF_NETLINK if socket.id != 0 => {
                match NETLINK_PROTOCOLS.get(socket.protocol.into()) {
                    Some(name) => self.text(name.trim_start_matches("NETLINK_")),
                    None => self.number(socket.protocol),
                };
                self.text(":").number(socket.id)
            }
            AF_UNIX => {
                self.escaped(inode, b"<>");
                if socket.peer_inode != 0 {
                    self.text("->").number(socket.peer_inode);
                }
                let name = Bytes(&socket.name).take(socket.name_len.into());
                match name.0 {
                    [] => self,
                    [0, unlisted @ ..] => self.text(",@").quoted(unlisted),
                    _ => self.text(",").quoted(name.until_nul()),
                }
            }
            _ => self.escaped(inode, b"<>"),
        }
    }

    fn endpoint(&mut self, socket: &Details, ip: [u8; 16], port: u16) {
        let address = match i32::from(socket.family) {
            AF_INET => SocketAddr::from((Ipv4Addr::from(Bytes(&ip).at::<[u8; 4]>(0)), port)),
            _ => SocketAddr::from((Ipv6Addr::from(ip), port)),
        };
        // Writing to a String cannot fail.
        let _ = write!(self.buffer(), "{address}");
    }
}

/// What the kernel calls a socket of this kind.
fn protocol_name(socket: &Details) -> Option<&'static str> {
    let [family, kind, protocol] =
        [socket.family, socket.socket_type, socket.protocol].map(i32::from);
    let [four, six] = match (family, kind, protocol) {
        (AF_UNIX, libc::SOCK_STREAM, _) => return Some("UNIX-STREAM"),
        (AF_UNIX, ..) => return Some("UNIX"),
        (AF_NETLINK, ..) => return Some("NETLINK"),
        (AF_PACKET, ..) => return Some("PACKET"),
        (AF_INET | AF_INET6, libc::SOCK_RAW, _) => ["RAW", "RAWv6"],
        (AF_INET | AF_INET6, _, libc::IPPROTO_TCP) => ["TCP", "TCPv6"],
        (AF_INET | AF_INET6, _, libc::IPPROTO_UDP) => ["UDP", "UDPv6"],
        (AF_INET | AF_INET6, _, libc::IPPROTO_UDPLITE) => ["UDPLITE", "UDPLITEv6"],
        (AF_INET | AF_INET6, _, libc::IPPROTO_SCTP) => ["SCTP", "SCTPv6"],
        (AF_INET | AF_INET6, _, libc::IPPROTO_MPTCP) => ["MPTCP", "MPTCPv6"],
        (AF_INET | AF_INET6, _, libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6) => ["PING", "PINGv6"],
        _ => return None,
    };
    Some(if family == AF_INET { four } else { six })
}
