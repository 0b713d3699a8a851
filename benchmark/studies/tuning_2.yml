# The search for recommended settings, second round: from the first round's two gains. Its seeds are never used for a
# claim.
envs: [Walker2d-v4]
seeds: [101]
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
  tau: 0.02
  normalize: {norm_obs: true, norm_reward: false}
  policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True)"
algos:
  base: {algo: composite_td3}
  faster_targets: {algo: composite_td3, tau: 0.06}
  no_delay: {algo: composite_td3, policy_delay: 1}
  long_horizon: {algo: composite_td3, horizon: 50}
  more_noise: {algo: composite_td3, noise_std: 0.3}
  not_normalized: {algo: composite_td3, normalize: false}
