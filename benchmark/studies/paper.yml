# The paper's main experiment (Figure 6, Tables 2 and 3), with stock TD3 as the baseline.
algos: [td3, composite_td3, mve_td3, td3_delta]
envs: [Walker2d-v4, Ant-v4, Hopper-v4]
seeds: 11
n_timesteps: 4e5
eval_freq: 1e4
eval_episodes: 5
conf_file: paper
