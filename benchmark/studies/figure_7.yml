# The horizon and the penalty's weight. The paper's own values of the sweeps are not in its text.
algos:
  composite_td3:
  n: {algo: composite_td3, sweep: {horizon: [10, 25, 100]}}
  penalty: {algo: composite_td3, sweep: {beta: [0, 1e-5, 1e-3]}}
envs: [Walker2d-v4]
seeds: 11
n_timesteps: 4e5
eval_freq: 1e4
eval_episodes: 5
conf_file: paper
