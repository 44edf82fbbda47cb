# The CRF. All trials share the segmenter and the classifier.
method: slide-profile
objective: score
budget: {trials: 15}
parameters:
  context.crf.sigma: {log: [0.05, 1]}   # σ
  context.crf.rounds: {integer: [1, 5]}
  context.schedule.learning_rate: {log: [0.0003, 0.01]}
