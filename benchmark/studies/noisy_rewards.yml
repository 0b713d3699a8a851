# The journal version claims robustness to noisy rewards. Returns are scored without the noise.
algos:
  td3:
  composite_td3:
  journal:
    algo: composite_td3
    horizon: 10
    batch_size: 200
    regularizer: entropy
    truncated_learning_rate: 6e-5
    shifted_learning_rate: 5e-3
envs: [Walker2d-v4]
seeds: 11
n_timesteps: 4e5
eval_freq: 1e4
eval_episodes: 5
conf_file: paper
hyperparams:
  env_wrapper: [sb3_composite.wrappers.RewardNoise: {std: 2.0}]
