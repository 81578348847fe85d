//! Network interfaces: their indexes and flags, and the `ioctl`s that ask about them.

use super::prelude::*;
use super::sockaddr::address_in;

pub const FLAGS: Names = names!("IFF_???" in linux_raw_sys::net::net_device_flags: IFF_UP
    IFF_BROADCAST IFF_DEBUG IFF_LOOPBACK IFF_POINTOPOINT IFF_NOTRAILERS IFF_RUNNING IFF_NOARP
    IFF_PROMISC IFF_ALLMULTI IFF_MASTER IFF_SLAVE IFF_MULTICAST IFF_PORTSEL IFF_AUTOMEDIA
    IFF_DYNAMIC IFF_LOWER_UP IFF_DORMANT IFF_ECHO);
pub const HARDWARE: Names = names!("ARPHRD_???" in linux_raw_sys::if_arp: ARPHRD_NETROM
    ARPHRD_ETHER ARPHRD_EETHER ARPHRD_AX25 ARPHRD_PRONET ARPHRD_CHAOS ARPHRD_IEEE802
    ARPHRD_ARCNET ARPHRD_APPLETLK ARPHRD_DLCI ARPHRD_ATM ARPHRD_METRICOM ARPHRD_IEEE1394
    ARPHRD_EUI64 ARPHRD_INFINIBAND ARPHRD_SLIP ARPHRD_CSLIP ARPHRD_SLIP6 ARPHRD_CSLIP6
    ARPHRD_RSRVD ARPHRD_ADAPT ARPHRD_ROSE ARPHRD_X25 ARPHRD_HWX25 ARPHRD_CAN ARPHRD_MCTP
    ARPHRD_PPP ARPHRD_CISCO ARPHRD_LAPB ARPHRD_DDCMP ARPHRD_RAWHDLC ARPHRD_RAWIP ARPHRD_TUNNEL
    ARPHRD_TUNNEL6 ARPHRD_FRAD ARPHRD_SKIP ARPHRD_LOOPBACK ARPHRD_LOCALTLK ARPHRD_FDDI ARPHRD_BIF
    ARPHRD_SIT ARPHRD_IPDDP ARPHRD_IPGRE ARPHRD_PIMREG ARPHRD_HIPPI ARPHRD_ASH ARPHRD_ECONET
    ARPHRD_IRDA ARPHRD_FCPP ARPHRD_FCAL ARPHRD_FCPL ARPHRD_FCFABRIC ARPHRD_IEEE802_TR
    ARPHRD_IEEE80211 ARPHRD_IEEE80211_PRISM ARPHRD_IEEE80211_RADIOTAP ARPHRD_IEEE802154
    ARPHRD_IEEE802154_MONITOR ARPHRD_PHONET ARPHRD_PHONET_PIPE ARPHRD_CAIF ARPHRD_IP6GRE
    ARPHRD_NETLINK ARPHRD_6LOWPAN ARPHRD_VSOCKMON ARPHRD_VOID ARPHRD_NONE);

/// A trace may be read on another machine, so only the loopback can be named: it is 1 everywhere.
pub const INDEX: Arg = value(|p, index| {
    match index as u32 {
        1 => p.either(|p| p.text("1"), |p| p.text("if_nametoindex(\"lo\")")),
        index => p.number(index),
    };
});

/// `02:42:ac:11:00:02`
pub fn hardware_address(p: &mut Printer, s: Bytes) {
    p.either(
        |p| p.quoted_hex(s.0),
        |p| p.join(":", s.0, |p, &byte| p.digits(byte.into(), 4, 2).end()),
    );
}

// An `ifreq` is a name, and then a union of which each request uses one member.
const REQUEST_SIZE: u16 = 40;

macro_rules! request {
    ($($member:tt)*) => {{
        const FIELDS: Fields = fields! { ifr_name: [u8; 16] = CHARS, $($member)* };
        FIELDS
    }};
}

const ADDRESS: Arg = inline(address_in);

pub const WITH_FLAGS: Fields = request!(ifr_flags: u16 = flags(&FLAGS));
pub const WITH_INDEX: Fields = request!(ifr_ifindex: i32);
pub const WITH_MTU: Fields = request!(ifr_mtu: i32);
pub const WITH_METRIC: Fields = request!(ifr_metric: i32);
pub const WITH_QUEUE: Fields = request!(ifr_qlen: i32);
pub const WITH_ADDRESS: Fields = request!(ifr_addr: [u8; 16] = ADDRESS);
pub const WITH_NETMASK: Fields = request!(ifr_netmask: [u8; 16] = ADDRESS);
pub const WITH_BROADCAST: Fields = request!(ifr_broadaddr: [u8; 16] = ADDRESS);
pub const WITH_HARDWARE: Fields = request!(ifr_hwaddr: [u8; 16] = inline(|p, s| {
    p.text("{sa_family=").choice(&HARDWARE, s.u16(0)).text(", sa_data=");
    hardware_address(p, s.skip(2).take(6));
    p.text("}");
}));

/// The name goes in, and on success the member has come out.
pub fn answer(p: &mut Printer, addr: u64, fields: Fields) {
    if let Some(asked) = p.fetch(addr, REQUEST_SIZE.into()) {
        let answered = p.peek_exit(addr, REQUEST_SIZE.into()).filter(|_| p.succeeded());
        p.record(fields, answered.unwrap_or(asked.take(16)));
    }
}

pub const QUESTION: &[Need] = &[Need::fixed(REQUEST_SIZE), Need::fixed(REQUEST_SIZE).at_exit()];

/// `SIOCGIFNAME` asks the other way round.
pub const NAME_OF_INDEX: Arg = value(|p, addr| {
    let Some(asked) = p.fetch(addr, REQUEST_SIZE.into()) else { return };
    p.text("{ifr_ifindex=").number(asked.i32(16));
    if let Some(answered) = p.peek_exit(addr, 16).filter(|_| p.succeeded()) {
        p.text(", ifr_name=").chars(answered);
    }
    p.text("}");
})
.needs(QUESTION);

/// `struct ifconf`, with how much room there was and how much was used.
pub const ALL_INTERFACES: Arg = out(value(|p, addr| {
    let length = |p: &mut Printer, len: i32| {
        p.number(len);
        if len > 0 && len % i32::from(REQUEST_SIZE) == 0 {
            p.text(" /* ").number(len / i32::from(REQUEST_SIZE)).text(" * sizeof(struct ifreq) */");
        }
    };
    let Some(s) = p.fetch(addr, 16) else { return };
    p.text("{ifc_len=");
    if let Some(room) = p.peek_entry(addr, 4).map(|s| s.i32(0)).filter(|&room| room != s.i32(0)) {
        length(p, room);
        p.text(" => ");
    }
    length(p, s.i32(0));
    let count = u64::from(s.u32(0) / u32::from(REQUEST_SIZE));
    p.text(", ifc_buf=").array((s.u64(8), count, REQUEST_SIZE.into()), |p, it| {
        p.record(WITH_ADDRESS, it);
    });
    p.text("}");
}))
.needs(&[
    Need::fixed(4).at_entry(),
    Need::fixed(16),
    Need::sized(UNCOUNTED, 4096).behind_field(8).counted_by_field(0),
]);
