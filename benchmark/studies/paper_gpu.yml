# The same for a GPU, with --together 11. Stock TD3 cannot be stacked, so the baseline is our TD3Delta with one
# discount, which makes the same update. Matrix products are rounded to TensorFloat-32 in every arm.
algos:
  plain_td3: {algo: td3_delta, gammas: [0.99]}
  composite_td3:
  mve_td3:
  td3_delta:
envs: [Walker2d-v4, Ant-v4, Hopper-v4]
seeds: 11
n_timesteps: 4e5
eval_freq: 1e4
eval_episodes: 5
conf_file: paper
hyperparams: {precision: tf32}
