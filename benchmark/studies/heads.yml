# What the composite heads add: the 256-wide settings against plain TD3 with the same network and tuning.
algos:
  composite_td3: &settings
    conf_file: paper
    learning_starts: 5000
    batch_size: 128
    tau: 0.04
    policy_delay: 1
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True, normalize_observations=True)"
  plain_td3: {<<: *settings, algo: td3_delta, gammas: [0.99]}
baseline: plain_td3
envs: [Walker2d-v4]
seeds: 3
n_timesteps: 2e5
eval_freq: 1e4
eval_episodes: 5
