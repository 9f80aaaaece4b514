env:
  type: sequences
  alphabet: ACGT
  length: 20
  reward: motif.py:reward  # relative to this file
seconds: 20
