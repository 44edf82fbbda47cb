# The number of folds, the rule for the learning rate, and how much of the backbone trains.
method: ets
settings:
  schedule.validations: 3   # The rule acts at each validation.
objective: score
budget: {trials: 20}
parameters:
  sequence: {choice: [1, 3, 5]}
  most_gap: {log: [1.5, 20]}
  head.frozen_layers: {integer: [0, 12]}
  schedule.learning_rate: {log: [0.0002, 0.02]}
  cells.normalise_stain: {choice: [true, false]}
