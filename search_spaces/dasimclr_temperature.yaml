# The contrastive loss's τ. Each trial pretrains.
method: dasimclr
objective: auc
budget: {trials: 12}
parameters:
  contrast.temperature: {log: [0.05, 1]}
