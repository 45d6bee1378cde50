"""Which IP addresses a URL from the web may lead to."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


def is_public(address: str) -> bool:
    """Tell whether an address is on the open internet: not loopback, private, link-local, shared or reserved."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        # These forms are delivered to the IPv4 address inside them.
        inner = IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is None:
            return ip in _GLOBAL_UNICAST and ip.is_global
        ip = inner
    # Python before 3.11.10 takes most of 192.0.0.0/24 for global.
    return ip.is_global and not ip.is_multicast and not str(ip).startswith("192.0.0.")
