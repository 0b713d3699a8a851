# TD3 and TD3(Delta) with a critic as deep as Composite TD3's.
algos:
  td3_4_layers: &deep
    algo: td3
    policy_kwargs: "dict(net_arch=dict(pi=[400, 300], qf=[500, 500, 500, 500]))"
  td3_delta_4_layers: {<<: *deep, algo: td3_delta}
  composite_td3:
envs: [Walker2d-v4, Ant-v4, Hopper-v4]
seeds: 11
n_timesteps: 4e5
eval_freq: 1e4
eval_episodes: 5
conf_file: paper
