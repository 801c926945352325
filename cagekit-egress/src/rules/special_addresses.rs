//! The addresses that are not on the public internet, following IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// Each range, with the words that describe it in a denial. The first match is used.
const SPECIAL_RANGES: &[(&str, &str)] = &[
    ("0.0.0.0/8", "an unspecified"),
    ("10.0.0.0/8", "a private"),
    ("100.64.0.0/10", "a carrier's private"),
    ("127.0.0.0/8", "a loopback"),
    // This address looks public, but inside Azure it reaches the virtual machine's own host.
    ("168.63.129.16/32", "a cloud's internal"),
    ("169.254.0.0/16", "a link-local"),
    ("172.16.0.0/12", "a private"),
    ("192.0.0.0/24", "a reserved"),
    ("192.0.2.0/24", "a documentation"),
    ("192.88.99.0/24", "a reserved"),
    ("192.168.0.0/16", "a private"),
    ("198.18.0.0/15", "a benchmarking"),
    ("198.51.100.0/24", "a documentation"),
    ("203.0.113.0/24", "a documentation"),
    ("224.0.0.0/4", "a multicast"),
    ("240.0.0.0/4", "a reserved"),
    ("::1/128", "a loopback"),
    ("fc00::/7", "a private"),
    ("fe80::/10", "a link-local"),
    ("ff00::/8", "a multicast"),
    // The next two ranges include Teredo and 6to4, whose addresses can embed any IPv4 address.
    ("2001::/23", "a reserved"),
    ("2002::/16", "a reserved"),
    ("2001:db8::/32", "a documentation"),
    ("3fff::/20", "a documentation"),
    // Everything outside 2000::/3.
    ("::/3", "a reserved"),
    ("4000::/2", "a reserved"),
    ("8000::/1", "a reserved"),
];

static PARSED_RANGES: LazyLock<Vec<(IpNet, &str)>> = LazyLock::new(|| {
    SPECIAL_RANGES.iter().filter_map(|(range, kind)| Some((range.parse().ok()?, *kind))).collect()
});

/// The first six groups of NAT64's well-known prefix, `64:ff9b::/96`.
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

/// The address that a connection would really reach. Mapped and NAT64 addresses become IPv4.
pub(crate) fn effective(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) if v6.segments().starts_with(&NAT64_PREFIX) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other,
    }
}

/// Describes a special address, with an article, as in "a private". Returns `None` for a public
/// one.
pub(crate) fn kind(address: IpAddr) -> Option<&'static str> {
    let address = effective(address);
    PARSED_RANGES.iter().find(|(range, _)| range.contains(&address)).map(|(_, kind)| *kind)
}

/// Whether an address leads to this machine, its own link or its cloud's services, and so not to a
/// server on a private network.
pub(crate) fn is_local(address: IpAddr) -> bool {
    let local_kinds = ["an unspecified", "a loopback", "a link-local", "a cloud's internal"];
    address.is_unspecified() || kind(address).is_some_and(|kind| local_kinds.contains(&kind))
}

/// Whether `range` lies wholly inside a special range, and so was clearly written to reach special
/// addresses. `0.0.0.0/0` does not.
pub(crate) fn is_inside_special_range(range: &IpNet) -> bool {
    PARSED_RANGES.iter().any(|(special, _)| special.contains(range))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::destination::Host;

    fn kind_of(text: &str) -> Option<&'static str> {
        let Some(Host::Address(address)) = Host::parse(text) else { panic!("{text}") };
        kind(address)
    }

    #[test]
    fn every_spelling_of_a_special_address_is_special() {
        assert_eq!(PARSED_RANGES.len(), SPECIAL_RANGES.len());
        let loopback = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 127.0.0.1. １２７.０.０.１ \
                        LOCALHOST. ::1 [::1] ::ffff:127.0.0.1 [::ffff:7f00:1] 64:ff9b::7f00:1";
        for text in loopback.split_whitespace() {
            assert_eq!(kind_of(text), Some("a loopback"), "{text}");
        }
        let others = "0 0.1.2.3 10.255.255.255 100.64.0.0 169.254.1.1 172.31.0.1 192.168.0.1 \
                      198.19.0.1 224.0.0.1 255.255.255.255 :: ::127.0.0.1 ::ffff:0:a00:1 \
                      64:ff9b:1::1 fd00::1 fe80::1 fec0::1 ff02::1 2002:7f00:1:: 2001::1";
        for text in others.split_whitespace() {
            assert!(kind_of(text).is_some(), "{text}");
        }
    }

    #[test]
    fn the_neighbours_of_special_ranges_are_public() {
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 \
                      128.0.0.0 172.15.255.255 172.32.0.0 198.20.0.0 223.255.255.255 \
                      ::ffff:11.0.0.0 64:ff9b::b00:0 2001:200:: 2003:: 2600::";
        for text in public.split_whitespace() {
            assert_eq!(kind_of(text), None, "{text}");
        }
    }
}
