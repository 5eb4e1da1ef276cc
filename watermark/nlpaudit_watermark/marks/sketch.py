"""This module counts distinct queries in a kilobyte, without keeping them.

The method is HyperLogLog (Flajolet et al., 2007). A query's hash picks a register, which remembers
the longest run of leading zero bits that it has seen. Long runs are rare, so they imply many
different queries, and a repeated query changes nothing. The registers are plain bytes, so that
processes and replicas can merge theirs in the ledger.
"""

import math

import numpy as np

REGISTERS = 1024
"""The standard error of a count is 1.04 / sqrt(REGISTERS), which is about 3%."""
_BIAS_CORRECTION = 0.7213 / (1 + 1.079 / REGISTERS)
"""This is the paper's constant for 128 registers or more."""
_SMALL_COUNT = 2.5 * REGISTERS
"""Up to this, the paper estimates a count from the number of unused registers."""


def empty() -> bytearray:
    """Return the sketch of no queries."""
    return bytearray(REGISTERS)


def add(registers: bytearray, tag: bytes) -> None:
    """Count the query that has this tag of 32 bytes."""
    # The tag's first bytes decide whether the query is selected, so they are left alone.
    index = int.from_bytes(tag[16:18]) % REGISTERS
    leading_zeros = 64 - int.from_bytes(tag[24:]).bit_length()
    if leading_zeros >= registers[index]:
        registers[index] = leading_zeros + 1


def union(first: bytes | bytearray, second: bytes | bytearray) -> bytes:
    """Return the sketch of the queries that are in either sketch."""
    return bytes(np.maximum(np.frombuffer(first, np.uint8), np.frombuffer(second, np.uint8)))


def count(registers: bytes | bytearray) -> float:
    """Estimate how many distinct queries were added."""
    inverse_powers = 0.5 ** np.frombuffer(registers, np.uint8)
    estimate = _BIAS_CORRECTION * REGISTERS**2 / float(inverse_powers.sum())
    unused = registers.count(0)
    if unused and estimate <= _SMALL_COUNT:
        return REGISTERS * math.log(REGISTERS / unused)
    return estimate
