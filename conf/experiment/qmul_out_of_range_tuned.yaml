# Mirroring turns the training heads to the other side too.
extends: qmul_tuned
data:
  init_args: {out_of_range: true}
