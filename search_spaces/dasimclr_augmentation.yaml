# The distribution shift and the strengths of the views. Each trial pretrains.
method: dasimclr
objective: auc
budget: {trials: 30}
parameters:
  contrast.shift: {choice: [colour, rotation, none]}
  view.least_area: {float: [0.05, 0.8]}
  view.jitter: {float: [0, 0.8]}
  view.hue: {float: [0, 0.25], when: {contrast.shift: [rotation, none]}}
  view.grey: {float: [0, 0.5]}
  view.blur: {float: [0, 1]}
