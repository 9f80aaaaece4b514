# DNA 8-mers by their binding, R = max(10 y^3, 0.001). Add env.table= a UniPROBE 8-mer file.
env:
  type: sequences
  alphabet: ACGT
  length: 8
  key: 8-mer  # two columns have this name: a sequence and its reverse complement
  score: E-score
  scale: minmax
  exponent: 3
  factor: 10
  floor: 0.001
seconds: 20
