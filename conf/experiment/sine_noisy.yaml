# Gaussian noise of variance 1, as the paper describes.
extends: sine
data:
  init_args: {noise: gaussian}
