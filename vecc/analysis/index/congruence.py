"""Remainders that are known."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple


class Congruence(NamedTuple):
    """The integers `modulus * k + remainder`. Modulus 0 is one constant; modulus 1 is any integer."""

    modulus: int = 1
    remainder: int = 0

    @staticmethod
    def of(modulus: int, remainder: int) -> Congruence:
        # The class's own constructor is written in Python, and takes twice as long.
        return tuple.__new__(Congruence, (modulus, remainder % modulus if modulus else remainder))

    @property
    def divisor(self) -> int:
        """The greatest number that divides all of them, or 0 for the constant 0."""
        return gcd(self.modulus, self.remainder)

    def round_up(self, value: int) -> int:
        """The least of them that is `value` or more, if there is one."""
        return value + (self.remainder - value) % self.modulus if self.modulus else self.remainder

    def plus(self, other: Congruence) -> Congruence:
        return Congruence.of(gcd(self.modulus, other.modulus), self.remainder + other.remainder)

    def times(self, other: Congruence) -> Congruence:
        modulus = gcd(self.modulus * other.divisor, other.modulus * self.remainder)
        return Congruence.of(modulus, self.remainder * other.remainder)

    def modulo(self, modulus: int) -> Congruence:
        """What is still known after a multiple of `modulus` is added."""
        return Congruence.of(gcd(self.modulus, modulus), self.remainder)

    def either(self, other: Congruence) -> Congruence:
        return self.modulo(gcd(other.modulus, self.remainder - other.remainder))

    def both(self, other: Congruence) -> Congruence | None:
        """The integers in both, or None if there are none."""
        common = gcd(self.modulus, other.modulus)
        gap = other.remainder - self.remainder
        if gap % common if common else gap:
            return None
        if not self.modulus or not other.modulus:
            return other if self.modulus else self
        steps = gap // common * pow(self.modulus // common, -1, other.modulus // common)
        return Congruence.of(self.modulus // common * other.modulus, self.remainder + self.modulus * steps)


ANY = Congruence()
