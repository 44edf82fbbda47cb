# The model of normal features. All trials share one encoder and its features, and none trains.
method: dasimclr
objective: auc
budget: {trials: 30}
parameters:
  one_class.model: {choice: [kde, ocsvm, gmm]}
  one_class.bandwidth: {log: [0.003, 0.5], when: {one_class.model: [kde, ocsvm]}}
  one_class.nu: {float: [0.05, 0.9], when: {one_class.model: ocsvm}}
  one_class.components: {integer: [1, 8], when: {one_class.model: gmm}}
