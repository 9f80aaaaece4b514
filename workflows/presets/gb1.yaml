# Four sites of protein GB1 by their fitness. Add env.table=four_mutations_full_data.csv.
env:
  type: sequences
  alphabet: ACDEFGHIKLMNPQRSTVWY
  length: 4
  key: Variants
  score: Fitness
seconds: 45
