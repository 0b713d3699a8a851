# The protocol of arXiv 1909.13518, Section 5.2. The paper states no batch size or warm-up; these are the
# defaults of the original TD3 and of SB3.
default: &paper
  n_timesteps: !!float 4e5
  policy: sb3_composite.common.policies.LeakyCriticTD3Policy
  learning_rate: !!float 1e-3
  gamma: 0.99
  tau: 0.005
  buffer_size: 1000000
  learning_starts: 100
  batch_size: 100
  noise_type: normal
  noise_std: 0.15
  policy_kwargs: "dict(net_arch=dict(pi=[400, 300], qf=[500, 500]))"

Hopper-v4: *paper
Hopper-v5: *paper
Walker2d-v4: *paper
Walker2d-v5: *paper
Ant-v4: *paper
Ant-v5: *paper
