# The search for recommended settings, first round: one change at a time. Its seeds are never used for a claim.
envs: [Walker2d-v4, Ant-v4]
seeds: [100]
n_timesteps: 1e5
eval_freq: 5000
eval_episodes: 5
baseline: base
conf_file: paper
hyperparams:
  learning_starts: 5000
  horizon: 10
  beta: 1e-4
  batch_size: 128
  policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True)"
algos:
  base: {algo: composite_td3}
  normalized: {algo: composite_td3, normalize: {norm_obs: true, norm_reward: false}}
  journal:
    algo: composite_td3
    regularizer: entropy
    truncated_learning_rate: 6e-5
    shifted_learning_rate: 5e-3
  fast_targets: {algo: composite_td3, tau: 0.02}
  slow_rate: {algo: composite_td3, learning_rate: 3e-4}
  no_layer_norm:
    algo: composite_td3
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]))"
