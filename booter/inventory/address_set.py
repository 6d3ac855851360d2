"""A set of addresses kept as sorted runs: its size follows its holes, not its subnet.

netaddr's IPSet has no "next member from here", which every new node needs.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator


class AddressSet:
    def __init__(self, runs: Iterable[tuple[int, int]] = ()) -> None:
        """`runs` are (first, last) pairs that do not overlap."""
        ordered = sorted(runs)
        self._firsts = [first for first, _ in ordered]
        self._lasts = [last for _, last in ordered]
        self.size = sum(last - first + 1 for first, last in ordered)

    def copy(self) -> "AddressSet":
        return AddressSet(zip(self._firsts, self._lasts, strict=True))

    def __contains__(self, address: int) -> bool:
        run = bisect_right(self._firsts, address) - 1
        return run >= 0 and address <= self._lasts[run]

    def nth(self, index: int) -> int:
        """Returns the member at that position, starting over after the last."""
        index %= self.size
        for first, last in zip(self._firsts, self._lasts, strict=True):
            if index <= last - first:
                break
            index -= last - first + 1
        return first + index

    def next_from(self, address: int) -> int:
        """Returns the first member at or after `address`, wrapping round. The set must not be empty."""
        run = bisect_right(self._firsts, address) - 1
        if run >= 0 and address <= self._lasts[run]:
            return address
        return self._firsts[(run + 1) % len(self._firsts)]

    def members_from(self, address: int) -> Iterator[int]:
        """Yields each member once, from `address` on and wrapping round."""
        for _ in range(self.size):
            yield (address := self.next_from(address))
            address += 1

    def discard(self, address: int) -> None:
        run = bisect_right(self._firsts, address) - 1
        if run < 0 or address > self._lasts[run]:
            return
        first, last = self._firsts[run], self._lasts[run]
        self.size -= 1
        if first == last:
            del self._firsts[run], self._lasts[run]
        elif address == first:
            self._firsts[run] += 1
        else:
            self._lasts[run] = address - 1
            if address < last:
                self._firsts.insert(run + 1, address + 1)
                self._lasts.insert(run + 1, last)

    def add(self, address: int) -> None:
        if address in self:
            return
        self.size += 1
        after = bisect_right(self._firsts, address)
        joins_before = after > 0 and self._lasts[after - 1] == address - 1
        joins_after = after < len(self._firsts) and self._firsts[after] == address + 1
        if joins_before and joins_after:
            del self._firsts[after], self._lasts[after - 1]
        elif joins_before:
            self._lasts[after - 1] = address
        elif joins_after:
            self._firsts[after] = address
        else:
            self._firsts.insert(after, address)
            self._lasts.insert(after, address)
