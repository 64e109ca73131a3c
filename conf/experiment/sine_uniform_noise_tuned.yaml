extends: sine_noisy_tuned
data:
  init_args: {noise: uniform}
