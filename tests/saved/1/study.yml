# The folder beside this file is this study, interrupted at step 30. q.json holds each model's Q at (1, 1, 1).
algos: [composite_td3, td3_delta, mve_td3]
envs: [Pendulum-v1]
seeds: 1
n_timesteps: 60
eval_freq: 20
eval_episodes: 1
conf_file: paper
hyperparams: {learning_starts: 20, policy_kwargs: "dict(net_arch=[4])"}
