# The paper's six settings, whether its modules help at all, and the learning rates.
# The second objective keeps in view the models that find most cells, whatever class they give them.
method: pgcc
settings:
  phase_one.validations: 4
objective: [score, ap50_any]
budget: {trials: 100}
parameters:
  cbcd: {choice: [true, false]}
  balance: {weights: [alpha, beta, gamma], when: {cbcd: true}}
  cellsgd: {choice: [true, false]}
  ccfs: {choice: [true, false]}
  correction.threshold: {float: [0.3, 0.99], when: {ccfs: true}}
  correction.weight: {log: [0.03, 3], when: {ccfs: true}}
  correction.momentum: {float: [0.5, 0.995], when: {ccfs: true}}
  view.colour: {float: [0, 1]}
  phase_one.learning_rate: {log: [2e-4, 3e-3]}
  phase_two.learning_rate: {log: [5e-5, 2e-3]}
