# The search for recommended settings, sixth round: the third round's settings over the full 2e5 steps, with and without
# a falling learning rate, on the task where they swing most. Its seeds are never used for a claim.
envs: [Hopper-v4]
seeds: [106]
n_timesteps: 2e5
eval_freq: 5000
eval_episodes: 3
conf_file: paper
hyperparams:
  learning_starts: 5000
  batch_size: 128
  tau: 0.04
  policy_delay: 1
  horizon: 50
  beta: 1e-4
  normalize: {norm_obs: true, norm_reward: false}
  policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True)"
algos:
  constant_rate: {algo: composite_td3}
  falling_rate: {algo: composite_td3, learning_rate: lin_1e-3}
