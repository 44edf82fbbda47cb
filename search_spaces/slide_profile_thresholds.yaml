# The thresholds that act when the model is used. All trials share every stage, and the U-Net's maps.
method: slide-profile
objective: score
budget: {trials: 30}
parameters:
  thresholds.nucleus: {float: [0.15, 0.8]}
  thresholds.smallest_area: {float: [1, 12]}   # µm²
  thresholds.waist: {float: [0.5, 0.95]}
  thresholds.suspicion: {log: [0.02, 0.9]}
  thresholds.hsil_area: {float: [5, 30]}       # µm²
  thresholds.scc_area: {float: [2, 30]}        # µm²
