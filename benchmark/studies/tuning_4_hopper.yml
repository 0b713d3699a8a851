# The search for recommended settings, fourth round. This file and its twin are the two blocks of an orthogonal design:
# each of twelve changes is made in four arms of each. Its seeds are never used for a claim.
envs: [Hopper-v4]
seeds: [104]
n_timesteps: 1e5
eval_freq: 5000
eval_episodes: 3
conf_file: paper
hyperparams:
  learning_starts: 5000
  batch_size: 128
  tau: 0.025
  policy_delay: 1
  horizon: 50
  beta: 1e-4
  normalize: {norm_obs: true, norm_reward: false}
algos:
  arm_1:
    algo: composite_td3
    learning_rate: 5e-4
    normalize: false
    beta: 1e-2
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True,
      activation_fn=nn.ELU)"
  arm_2:
    algo: composite_td3
    horizon: 20
    learning_starts: 1500
    beta: 1e-2
    shifted_learning_rate: 4e-3
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True, shallow=True,
      activation_fn=nn.ELU)"
  arm_3:
    algo: composite_td3
    tau: 0.075
    learning_rate: 5e-4
    horizon: 20
    shifted_learning_rate: 2e-3
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True,
      optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.03))"
  arm_4:
    algo: composite_td3
    tau: 0.075
    normalize: false
    learning_starts: 1500
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True, shallow=True,
      optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.03))"
  arm_5:
    algo: composite_td3
    noise_std: 0.3
    normalize: false
    horizon: 20
    target_policy_noise: 0.1
    shifted_learning_rate: 4e-3
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True)"
  arm_6:
    algo: composite_td3
    noise_std: 0.3
    learning_rate: 5e-4
    target_policy_noise: 0.1
    learning_starts: 1500
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True, shallow=True)"
  arm_7:
    algo: composite_td3
    noise_std: 0.3
    tau: 0.075
    target_policy_noise: 0.1
    beta: 1e-2
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True,
      activation_fn=nn.ELU,
      optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.03))"
  arm_8:
    algo: composite_td3
    noise_std: 0.3
    tau: 0.075
    learning_rate: 5e-4
    normalize: false
    horizon: 20
    target_policy_noise: 0.1
    learning_starts: 1500
    beta: 1e-2
    shifted_learning_rate: 2e-3
    policy_kwargs: "dict(net_arch=dict(pi=[256, 256], qf=[256, 256, 256]), layer_norm=True, shallow=True,
      activation_fn=nn.ELU,
      optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.03))"
