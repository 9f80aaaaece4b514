"""A reward for `headrace run examples/motif.yaml`: DNA with a TATA box and balanced GC content."""

import math


def reward(sequences):
    return [(1 + 50 * ("TATA" in s)) * math.exp(-abs(gc(s) - 0.5) * 10) for s in sequences]


def gc(sequence):
    return (sequence.count("G") + sequence.count("C")) / len(sequence)
