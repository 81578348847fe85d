//! The messages of `NETLINK_ROUTE` about links, addresses, routes and neighbours.

use linux_raw_sys::netlink::*;

use super::endpoint::{ipv4, ipv6};
use super::interface::{FLAGS, HARDWARE, INDEX, hardware_address};
use super::netlink::{Body, bytes};
use super::prelude::*;
use super::sockaddr::FAMILIES;

pub const TYPES: Names = names!("RTM_???": RTM_NEWLINK RTM_NEWADDR
    RTM_NEWROUTE RTM_NEWNEIGH RTM_NEWRULE RTM_NEWQDISC RTM_NEWTCLASS RTM_NEWTFILTER RTM_NEWACTION
    RTM_NEWPREFIX RTM_NEWNEIGHTBL RTM_NEWNDUSEROPT RTM_NEWADDRLABEL RTM_NEWNETCONF RTM_NEWMDB
    RTM_NEWNSID RTM_NEWSTATS RTM_NEWCACHEREPORT RTM_NEWCHAIN RTM_NEWNEXTHOP RTM_NEWLINKPROP
    RTM_NEWVLAN RTM_NEWNEXTHOPBUCKET RTM_NEWTUNNEL RTM_DELLINK RTM_DELADDR RTM_DELROUTE
    RTM_DELNEIGH RTM_DELRULE RTM_DELQDISC RTM_DELTCLASS RTM_DELTFILTER RTM_DELACTION
    RTM_DELADDRLABEL RTM_DELNETCONF RTM_DELMDB RTM_DELNSID RTM_DELCHAIN RTM_DELNEXTHOP
    RTM_DELLINKPROP RTM_DELVLAN RTM_DELNEXTHOPBUCKET RTM_DELTUNNEL RTM_GETLINK RTM_GETADDR
    RTM_GETROUTE RTM_GETNEIGH RTM_GETRULE RTM_GETQDISC RTM_GETTCLASS RTM_GETTFILTER RTM_GETACTION
    RTM_GETMULTICAST RTM_GETANYCAST RTM_GETNEIGHTBL RTM_GETADDRLABEL RTM_GETDCB RTM_GETNETCONF
    RTM_GETMDB RTM_GETNSID RTM_GETSTATS RTM_GETCHAIN RTM_GETNEXTHOP RTM_GETLINKPROP RTM_GETVLAN
    RTM_GETNEXTHOPBUCKET RTM_GETTUNNEL RTM_SETLINK RTM_SETNEIGHTBL RTM_SETDCB RTM_SETSTATS);

pub fn body_of(message: &str) -> Option<&'static Body> {
    // After `RTM_` come three letters for the verb.
    match message.get(7..)? {
        "LINK" => Some(&LINK),
        "ADDR" => Some(&ADDRESS),
        "ROUTE" => Some(&ROUTE),
        "NEIGH" => Some(&NEIGHBOUR),
        _ => None,
    }
}

const FAMILY: Arg = choice(&FAMILIES);
const SCOPE: Arg = choice(&names!("" in rt_scope_t: RT_SCOPE_UNIVERSE RT_SCOPE_SITE RT_SCOPE_LINK
    RT_SCOPE_HOST RT_SCOPE_NOWHERE));
const TABLE: Arg = choice(&names!("" in rt_class_t: RT_TABLE_UNSPEC RT_TABLE_COMPAT
    RT_TABLE_DEFAULT RT_TABLE_MAIN RT_TABLE_LOCAL));
const ROUTE_TYPE: Arg = choice(&names!("RTN_???": RTN_UNSPEC RTN_UNICAST
    RTN_LOCAL RTN_BROADCAST RTN_ANYCAST RTN_MULTICAST RTN_BLACKHOLE RTN_UNREACHABLE RTN_PROHIBIT
    RTN_THROW RTN_NAT RTN_XRESOLVE));
const ADDRESS_FLAGS: Arg = flags(&names!("IFA_F_???": IFA_F_SECONDARY IFA_F_NODAD
    IFA_F_OPTIMISTIC IFA_F_DADFAILED IFA_F_HOMEADDRESS IFA_F_DEPRECATED IFA_F_TENTATIVE
    IFA_F_PERMANENT IFA_F_MANAGETEMPADDR IFA_F_NOPREFIXROUTE IFA_F_MCAUTOJOIN
    IFA_F_STABLE_PRIVACY));

const FILTERS: Names = names!("RTEXT_FILTER_???": RTEXT_FILTER_VF RTEXT_FILTER_BRVLAN
    RTEXT_FILTER_BRVLAN_COMPRESSED RTEXT_FILTER_SKIP_STATS RTEXT_FILTER_MRP
    RTEXT_FILTER_CFM_CONFIG RTEXT_FILTER_CFM_STATUS RTEXT_FILTER_MST);

const TEXT: Arg = inline(show!(|p, s| p.quoted(s.until_nul())));
const HARDWARE_ADDRESS: Arg = inline(hardware_address);
const IP_ADDRESS: Arg = inline(|p, s| match s.0.len() {
    4 => ipv4(p, s),
    16 => ipv6(p, s, ""),
    _ => bytes(p, s),
});

const LINK: Body = Body {
    fields: fields! {
        ifi_family: u8 = FAMILY, ifi_type: u16 = choice(&HARDWARE), ifi_index: u32 = INDEX,
        ifi_flags: u32 = flags(&FLAGS), ifi_change: u32 = HEX,
    },
    attributes: names!("IFLA_???": IFLA_UNSPEC IFLA_ADDRESS IFLA_BROADCAST
        IFLA_IFNAME IFLA_MTU IFLA_LINK IFLA_QDISC IFLA_STATS IFLA_COST IFLA_PRIORITY IFLA_MASTER
        IFLA_WIRELESS IFLA_PROTINFO IFLA_TXQLEN IFLA_MAP IFLA_WEIGHT IFLA_OPERSTATE IFLA_LINKMODE
        IFLA_LINKINFO IFLA_NET_NS_PID IFLA_IFALIAS IFLA_NUM_VF IFLA_VFINFO_LIST IFLA_STATS64
        IFLA_VF_PORTS IFLA_PORT_SELF IFLA_AF_SPEC IFLA_GROUP IFLA_NET_NS_FD IFLA_EXT_MASK
        IFLA_PROMISCUITY IFLA_NUM_TX_QUEUES IFLA_NUM_RX_QUEUES IFLA_CARRIER IFLA_PHYS_PORT_ID
        IFLA_CARRIER_CHANGES IFLA_PHYS_SWITCH_ID IFLA_LINK_NETNSID IFLA_PHYS_PORT_NAME
        IFLA_PROTO_DOWN IFLA_GSO_MAX_SEGS IFLA_GSO_MAX_SIZE IFLA_PAD IFLA_XDP IFLA_EVENT
        IFLA_NEW_NETNSID IFLA_IF_NETNSID IFLA_CARRIER_UP_COUNT IFLA_CARRIER_DOWN_COUNT
        IFLA_NEW_IFINDEX IFLA_MIN_MTU IFLA_MAX_MTU IFLA_PROP_LIST IFLA_ALT_IFNAME
        IFLA_PERM_ADDRESS IFLA_PROTO_DOWN_REASON IFLA_PARENT_DEV_NAME IFLA_PARENT_DEV_BUS_NAME
        IFLA_GRO_MAX_SIZE IFLA_TSO_MAX_SIZE IFLA_TSO_MAX_SEGS IFLA_ALLMULTI),
    kind_of: |name| match name.strip_prefix("IFLA_")? {
        "ADDRESS" | "BROADCAST" | "PERM_ADDRESS" => Some(HARDWARE_ADDRESS),
        "IFNAME"
        | "QDISC"
        | "IFALIAS"
        | "ALT_IFNAME"
        | "PARENT_DEV_NAME"
        | "PARENT_DEV_BUS_NAME" => Some(TEXT),
        "EXT_MASK" => Some(flags(&FILTERS)),
        "STATS" => Some(inline(|p, s| counters(p, s, 4))),
        "STATS64" => Some(inline(|p, s| counters(p, s, 8))),
        "LINKINFO" | "AF_SPEC" | "XDP" | "MAP" | "PROP_LIST" | "PROTINFO" | "VFINFO_LIST" => None,
        _ => Some(ULONG),
    },
};

fn counters(p: &mut Printer, s: Bytes, width: usize) {
    const NAMES: &str = "rx_packets tx_packets rx_bytes tx_bytes rx_errors tx_errors rx_dropped \
        tx_dropped multicast collisions rx_length_errors rx_over_errors rx_crc_errors rx_frame_errors \
        rx_fifo_errors rx_missed_errors tx_aborted_errors tx_carrier_errors tx_fifo_errors \
        tx_heartbeat_errors tx_window_errors rx_compressed tx_compressed rx_nohandler \
        rx_otherhost_dropped";
    p.text("{").join(", ", NAMES.split(' ').zip(s.0.chunks_exact(width)), |p, (name, count)| {
        p.text(name).text("=").number(Bytes(count).uint());
    });
    p.text("}");
}

const LIFETIMES: Fields = fields! { ifa_prefered: u32, ifa_valid: u32, cstamp: u32, tstamp: u32 };
const ADDRESS: Body = Body {
    fields: fields! {
        ifa_family: u8 = FAMILY, ifa_prefixlen: u8, ifa_flags: u8 = ADDRESS_FLAGS,
        ifa_scope: u8 = SCOPE, ifa_index: u32 = INDEX,
    },
    attributes: names!("IFA_???": IFA_UNSPEC IFA_ADDRESS IFA_LOCAL IFA_LABEL
        IFA_BROADCAST IFA_ANYCAST IFA_CACHEINFO IFA_MULTICAST IFA_FLAGS IFA_RT_PRIORITY
        IFA_TARGET_NETNSID IFA_PROTO),
    kind_of: |name| match name.strip_prefix("IFA_")? {
        "ADDRESS" | "LOCAL" | "BROADCAST" | "ANYCAST" | "MULTICAST" => Some(IP_ADDRESS),
        "LABEL" => Some(TEXT),
        "FLAGS" => Some(ADDRESS_FLAGS),
        "CACHEINFO" => Some(nested(LIFETIMES)),
        _ => Some(ULONG),
    },
};

const ROUTE: Body = Body {
    fields: fields! {
        rtm_family: u8 = FAMILY, rtm_dst_len: u8, rtm_src_len: u8, rtm_tos: u8 = HEX,
        rtm_table: u8 = TABLE, rtm_protocol: u8 = choice(&names!("RTPROT_???": RTPROT_UNSPEC
            RTPROT_REDIRECT RTPROT_KERNEL RTPROT_BOOT RTPROT_STATIC RTPROT_GATED RTPROT_RA
            RTPROT_MRT RTPROT_ZEBRA RTPROT_BIRD RTPROT_DNROUTED RTPROT_XORP RTPROT_NTK
            RTPROT_DHCP RTPROT_MROUTED RTPROT_KEEPALIVED RTPROT_BABEL RTPROT_OVN RTPROT_OPENR
            RTPROT_BGP RTPROT_ISIS RTPROT_OSPF RTPROT_RIP RTPROT_EIGRP)),
        rtm_scope: u8 = SCOPE, rtm_type: u8 = ROUTE_TYPE,
        rtm_flags: u32 = flags(&names!("RTM_F_???": RTM_F_NOTIFY RTM_F_CLONED RTM_F_EQUALIZE
            RTM_F_PREFIX RTM_F_LOOKUP_TABLE RTM_F_FIB_MATCH RTM_F_OFFLOAD RTM_F_TRAP
            RTM_F_OFFLOAD_FAILED)),
    },
    attributes: names!("RTA_???" in rtattr_type_t: RTA_UNSPEC RTA_DST RTA_SRC RTA_IIF RTA_OIF
        RTA_GATEWAY RTA_PRIORITY RTA_PREFSRC RTA_METRICS RTA_MULTIPATH RTA_PROTOINFO RTA_FLOW
        RTA_CACHEINFO RTA_SESSION RTA_MP_ALGO RTA_TABLE RTA_MARK RTA_MFC_STATS RTA_VIA RTA_NEWDST
        RTA_PREF RTA_ENCAP_TYPE RTA_ENCAP RTA_EXPIRES RTA_PAD RTA_UID RTA_TTL_PROPAGATE
        RTA_IP_PROTO RTA_SPORT RTA_DPORT RTA_NH_ID RTA_FLOWLABEL),
    kind_of: |name| match name.strip_prefix("RTA_")? {
        "DST" | "SRC" | "GATEWAY" | "PREFSRC" => Some(IP_ADDRESS),
        "IIF" | "OIF" => Some(INDEX),
        "TABLE" => Some(TABLE),
        "PRIORITY" | "MARK" | "PREF" | "UID" | "FLOW" | "NH_ID" => Some(ULONG),
        _ => None,
    },
};

const NEIGHBOUR: Body = Body {
    fields: fields! {
        ndm_family: u8 = FAMILY, ndm_ifindex: u32 = INDEX,
        ndm_state: u16 = flags(&names!("NUD_???": NUD_INCOMPLETE NUD_REACHABLE NUD_STALE
            NUD_DELAY NUD_PROBE NUD_FAILED NUD_NOARP NUD_PERMANENT NUD_NONE)),
        ndm_flags: u8 = flags(&names!("NTF_???": NTF_USE NTF_SELF NTF_MASTER NTF_PROXY
            NTF_EXT_LEARNED NTF_OFFLOADED NTF_STICKY NTF_ROUTER)),
        ndm_type: u8 = ROUTE_TYPE,
    },
    attributes: names!("NDA_???": NDA_UNSPEC NDA_DST NDA_LLADDR NDA_CACHEINFO
        NDA_PROBES NDA_VLAN NDA_PORT NDA_VNI NDA_IFINDEX NDA_MASTER NDA_LINK_NETNSID NDA_SRC_VNI
        NDA_PROTOCOL NDA_NH_ID),
    kind_of: |name| match name.strip_prefix("NDA_")? {
        "DST" => Some(IP_ADDRESS),
        "LLADDR" => Some(HARDWARE_ADDRESS),
        "CACHEINFO" => None,
        _ => Some(ULONG),
    },
};
