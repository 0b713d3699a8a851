# The zoo entries of the quick start, on seeds that they were not chosen on.
algos: [td3_delta, composite_td3, mve_td3]
envs: [Pendulum-v1]
seeds: 5
n_timesteps: 15000
eval_freq: 1500
eval_episodes: 20
