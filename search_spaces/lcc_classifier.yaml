# The correction, the loss and the fine-tuning. All trials share the features that labels are judged by.
method: lcc
settings:
  schedule.validations: 2   # The first is where poor trials stop.
objective: score
budget: {trials: 30}
parameters:
  correction.method: {choice: [posterior, clusters, none]}
  loss.name: {choice: [ce, sgl, wsgl]}
  loss.balance: {float: [0, 1]}
  view.colour: {float: [0, 1]}
  schedule.learning_rate: {log: [0.0002, 0.005]}
