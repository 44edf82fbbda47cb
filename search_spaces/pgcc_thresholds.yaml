# CCFS's T, λ and τ. Only the fusion head depends on them, so all trials share phase one and its features.
method: pgcc
settings:
  phase_two.validations: 2   # The first is where poor trials stop.
objective: score
budget: {trials: 30}
parameters:
  correction.threshold: {float: [0.3, 0.99]}   # T
  correction.weight: {log: [0.03, 3]}          # λ
  correction.momentum: {float: [0.5, 0.995]}   # τ
