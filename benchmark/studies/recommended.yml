# CompositeTD3 with 256-wide networks against stock TD3 under the zoo's settings, on seeds that no tuning used.
algos:
  td3:
  composite_td3:
    conf_file: paper
    learning_starts: 5000
    batch_size: 128
    tau: 0.04
    policy_delay: 1
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True, normalize_observations=True)"
    beta: 1e-4
envs: [Walker2d-v4, Hopper-v4, Ant-v4]
seeds: 3
n_timesteps: 2e5
eval_freq: 1e4
eval_episodes: 5
