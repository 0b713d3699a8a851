# The search for recommended settings, third round: the second round's gains together, on all three tasks, beside plain
# TD3 with the same tuning. Its seeds are never used for a claim.
envs: [Walker2d-v4, Hopper-v4, Ant-v4]
seeds: [102]
n_timesteps: 1e5
eval_freq: 5000
eval_episodes: 5
conf_file: paper
hyperparams:
  learning_starts: 5000
  batch_size: 128
  tau: 0.04
  policy_delay: 1
  normalize: {norm_obs: true, norm_reward: false}
  policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True)"
algos:
  plain_td3: {algo: td3_delta, gammas: [0.99]}
  composite_td3: {horizon: 50, beta: 1e-4}
