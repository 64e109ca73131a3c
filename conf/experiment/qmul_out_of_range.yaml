extends: qmul
data:
  init_args: {out_of_range: true}
