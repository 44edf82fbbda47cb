# InfoNCE's τ, for the two contrastive encoders under a frozen head. Each trial trains them.
method: lcc
settings:
  pretrain: true
  head: {frozen_layers: null, hidden: 512}
  schedule: {steps: 1000}
objective: score
budget: {trials: 12}
parameters:
  temperature: {log: [0.02, 0.5]}
