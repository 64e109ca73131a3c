# With many ways, the square loss stays where every score is near 0.
data: {init_args: {train_ways: 5, train_queries: 3, tasks_per_step: 8}}
trainer: {max_steps: 2000, val_check_interval: 500}
