"""Counts distinct queries in a kilobyte, without keeping them (HyperLogLog, Flajolet et al., 2007).

The registers are plain bytes, so that processes and replicas can merge theirs in the ledger.
"""

import math

import numpy as np

REGISTERS = 1024
"""The error is about 3%."""


def empty() -> bytearray:
    return bytearray(REGISTERS)


def add(registers: bytearray, tag: bytes) -> None:
    # The tag's first bytes decide selection, so they are left alone.
    index = int.from_bytes(tag[16:18]) % REGISTERS
    rank = 65 - int.from_bytes(tag[24:]).bit_length()
    if rank > registers[index]:
        registers[index] = rank


def union(one: bytes | bytearray, other: bytes | bytearray) -> bytes:
    return bytes(np.maximum(np.frombuffer(one, np.uint8), np.frombuffer(other, np.uint8)))


def count(registers: bytes | bytearray) -> float:
    bias = 0.7213 / (1 + 1.079 / REGISTERS)
    estimate = bias * REGISTERS**2 / float((0.5 ** np.frombuffer(registers, np.uint8)).sum())
    unused = registers.count(0)
    if unused and estimate <= 2.5 * REGISTERS:
        return REGISTERS * math.log(REGISTERS / unused)
    return estimate
