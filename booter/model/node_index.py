"""Which machine each node is now. The inventory keeps this up to date with what it has stored."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from booter.model.addresses import Ip, Mac
from booter.model.identity import NodeIdentity
from booter.model.layout import link_of
from booter.model.machine import Machine
from booter.model.node import Node, Port, is_placeholder, placeholder_mac


class NodeIndex:
    def __init__(self, declared: Collection[Node], *, rules_give_names: bool) -> None:
        self.nodes: dict[Mac, Node] = {}  # by the MAC of each one's main NIC
        self.by_hostname: dict[str, Node] = {}  # in lower case
        self.pins: dict[Ip, Node] = {}
        self._by_other_nic: dict[Mac, Node] = {}
        self._rules_give_names = rules_give_names
        self._declared = {mac: node for node in declared for mac in node.macs}
        self._by_port = {port: node for node in declared for port in node.ports}
        self._fillers: dict[Mac, tuple[Mac, NodeIdentity]] = {}  # by the vacancy or the MAC in the site file
        self._filling: dict[Mac, Mac] = {}
        self.has_identities = rules_give_names or bool(self._by_port)
        for node in declared:
            self._enter(node)

    def node_of(self, mac: Mac) -> Node | None:
        """By any of its NICs."""
        return self.nodes.get(mac) or self._by_other_nic.get(mac)

    def primary_mac(self, mac: Mac) -> Mac:
        """Whose lease a NIC uses: the node's if it is the twin or bond mate of the node's own NIC."""
        if (node := self._by_other_nic.get(mac)) is None:
            return mac
        is_bonded = node.layout and link_of(mac, node.layout) is link_of(node.mac, node.layout)
        return node.mac if is_bonded or mac in node.sibling_nics else mac

    def on_port(self, port: Port) -> Node | None:
        """As it is declared."""
        return self._by_port.get(port)

    def is_declared(self, mac: Mac) -> bool:
        """As a NIC of a node, by the site file or by `booter replace`, so that its port says nothing."""
        own = self._filling.get(mac)
        return mac in self._declared and mac not in self._fillers if own is None else not is_placeholder(own)

    def identity_of(self, mac: Mac) -> NodeIdentity | None:
        """One that is stored, and in force."""
        return self._fillers[self._filling[mac]][1] if mac in self._filling else None

    def is_only_imported(self, node: Node) -> bool:
        """Neither the site file nor a port says that there is such a node."""
        identity = self.identity_of(node.mac)
        return bool(identity and identity.is_imported) and self._filling[node.mac] not in self._declared

    def takes_any_machine(self, hostname: str) -> bool:
        """Whether a rule may give this name."""
        declared = self._declared.get(placeholder_mac(hostname))
        if declared:
            return not declared.ports
        node = self.by_hostname.get(hostname.lower())
        return self._rules_give_names and (node is None or not self.is_declared(node.mac))

    def replaced(self) -> dict[Mac, Mac]:
        """Each MAC in the site file that another has replaced, with that one."""
        return {own: mac for own, (mac, _) in self._fillers.items() if not is_placeholder(own)}

    def identify_all(self, machines: Iterable[Machine]) -> None:
        identified = [(each.mac, each.identity) for each in machines if each.identity]
        for mac, identity in sorted(identified, key=lambda each: self._rank(each[1])):
            self._add_identity(mac, identity)

    def reidentify(self, machines: Collection[Machine]) -> None:
        """These have changed together."""
        moved = [each for each in machines if each.identity != self.identity_of(each.mac)]
        for each in moved:
            self._remove_identity(each.mac)
        for each in moved:
            if each.identity:
                self._add_identity(each.mac, each.identity)

    def _rank(self, identity: NodeIdentity) -> tuple[bool, bool, float]:
        """Replacements come first, since they free their old MACs. Of two with one node, the later wins."""
        return identity.declared_mac is None, identity.port in self._by_port, identity.at

    def _add_identity(self, mac: Mac, identity: NodeIdentity) -> None:
        if (own := self._own_mac(identity)) is None or self.is_declared(mac):
            return
        self._remove_identity(mac)
        if own in self._fillers:
            self._remove_identity(self._fillers[own][0])
        self._fillers[own], self._filling[mac] = (mac, identity), own
        self._renew(own, identity)

    def _remove_identity(self, mac: Mac) -> None:
        if own := self._filling.pop(mac, None):
            self._renew(own, self._fillers.pop(own)[1])

    def _own_mac(self, identity: NodeIdentity) -> Mac | None:
        """What the site file has in that machine's place. None if it has no such node any more."""
        if identity.declared_mac:
            return identity.declared_mac if identity.declared_mac in self._declared else None
        if identity.port and (declared := self._by_port.get(Port(*identity.port))):
            return declared.mac
        own = placeholder_mac(identity.hostname)
        if identity.is_imported:
            return None if self._outranks_import(own, identity) else own
        return (
            own
            if own in self._declared or (identity.is_by_rule and self.takes_any_machine(identity.hostname))
            else None
        )

    def _outranks_import(self, own: Mac, identity: NodeIdentity) -> bool:
        """Whether another machine has that name by the site file, by its port, or by a later import."""
        if own in self._fillers:
            rival = self._fillers[own][1]
            return not rival.is_imported or rival.at > identity.at
        return own not in self._declared and identity.hostname.lower() in self.by_hostname

    def _renew(self, own: Mac, identity: NodeIdentity) -> None:
        if own not in self._declared and own in self._fillers and not identity.sibling_nics:
            self._enter(Node(identity.hostname, self._fillers[own][0]))  # an import has 200,000 of these
            return
        node = self._declared.get(own) or Node(identity.hostname, own)
        if before := self.by_hostname.get(node.hostname.lower()):
            self._strike(before)
        if own in self._declared or own in self._fillers:
            self._enter(self._as_it_is(node))

    def _as_it_is(self, node: Node) -> Node:
        now = {own: self._fillers[own][0] for own in node.macs if own in self._fillers}
        layout = node.layout and tuple(
            replace(each, mac=now[each.mac]) if each.mac in now else each for each in node.layout
        )
        sibling_nics = self._fillers[node.mac][1].sibling_nics if node.mac in now else ()
        sibling_nics = tuple(
            each for each in sibling_nics if self.node_of(each) is None and each not in node.macs
        )
        return replace(node, mac=now.get(node.mac, node.mac), layout=layout, sibling_nics=sibling_nics)

    def _enter(self, node: Node) -> None:
        self.nodes[node.mac] = self.by_hostname[node.hostname.lower()] = node
        if node.pin:
            self.pins[node.pin] = node
        for mac in (*node.macs[1:], *node.sibling_nics):
            self._by_other_nic[mac] = node

    def _strike(self, node: Node) -> None:
        del self.by_hostname[node.hostname.lower()]
        for index, macs in (
            (self.nodes, [node.mac]),
            (self._by_other_nic, [*node.macs[1:], *node.sibling_nics]),
        ):
            for mac in macs:
                if index.get(mac) is node:
                    del index[mac]
