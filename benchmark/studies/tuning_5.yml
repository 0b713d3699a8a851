# The search for recommended settings, fifth round: the levels that the fourth round favours, together. Its seeds are
# never used for a claim.
envs: [Hopper-v4, Ant-v4]
seeds: [105]
n_timesteps: 1e5
eval_freq: 5000
eval_episodes: 3
conf_file: paper
algos:
  composite_td3:
    learning_rate: 5e-4
    learning_starts: 1500
    batch_size: 128
    tau: 0.075
    policy_delay: 1
    noise_std: 0.3
    horizon: 50
    beta: 1e-4
    normalize: {norm_obs: true, norm_reward: false}
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True)"
