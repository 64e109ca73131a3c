# Chosen with --data.val_people=5 --data.val_tasks=300, and then trained on all 24 people.
extends: qmul
data:
  init_args: {augment: true, tasks_per_step: 2}
model: {schedule: cosine}
trainer: {max_steps: 1500, log_every_n_steps: 50}
