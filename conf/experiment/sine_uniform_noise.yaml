# Noise uniform on [0, 1), as in the authors' code and the paper's "noisy" columns.
extends: sine
data:
  init_args: {noise: uniform}
