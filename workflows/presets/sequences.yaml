# Your own sequences. Add env.table=FILE, or env.alphabet=, env.length= and env.reward=file.py:name.
env:
  type: sequences
