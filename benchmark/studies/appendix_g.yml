# All heads on the last of two hidden layers, against the layered critic.
algos:
  composite_td3:
  shallow: {algo: composite_td3, policy_kwargs: "dict(shallow=True)"}
envs: [Walker2d-v4]
seeds: 11
n_timesteps: 4e5
eval_freq: 1e4
eval_episodes: 5
conf_file: paper
