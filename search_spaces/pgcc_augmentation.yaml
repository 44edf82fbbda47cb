# CBCD's α, β and γ. Both phases depend on them, so each trial trains a whole detector unless it is stopped early.
method: pgcc
settings:
  phase_one.validations: 4
objective: score
budget: {trials: 20}
parameters:
  balance: {weights: [alpha, beta, gamma]}
