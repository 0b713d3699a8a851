# Each entry starts from the tuned preset (docs/presets.rst) and lists only what its task changes.
# The comments say which entries have been run.
default: &tuned
  n_timesteps: !!float 1e6
  preset: tuned

# Tested, without the preset: small networks that learn the task in well under a minute.
Pendulum-v1:
  n_timesteps: 15000
  policy: MlpPolicy
  gamma: 0.98
  tau: 0.02
  learning_starts: 1000
  noise_type: normal
  noise_std: 0.15
  policy_kwargs: "dict(net_arch=dict(pi=[64, 64], qf=[64, 64, 64]))"
  horizon: 5

# Run for their first 5e4 steps; see docs/results.rst.
Hopper-v4: *tuned
Walker2d-v4: *tuned
Ant-v4: &ant
  <<: *tuned
  n_steps: 1

# Untested.
Ant-v5: *ant
HalfCheetah-v4: *tuned
HalfCheetah-v5: *tuned
Hopper-v5: *tuned
Humanoid-v4: *tuned
Humanoid-v5: *tuned
HumanoidStandup-v4: *tuned
HumanoidStandup-v5: *tuned
InvertedDoublePendulum-v4: *tuned
InvertedDoublePendulum-v5: *tuned
InvertedPendulum-v4: *tuned
InvertedPendulum-v5: *tuned
Pusher-v5: *tuned
Reacher-v4: *tuned
Reacher-v5: *tuned
Walker2d-v5: *tuned

# Untested. The zoo's TD3 needs this discount here.
Swimmer-v4: &swimmer
  <<: *tuned
  gamma: 0.9999
Swimmer-v5: *swimmer

# Untested. The reward is sparse, so exploration needs the correlated noise that the zoo gives TD3.
MountainCarContinuous-v0:
  <<: *tuned
  n_timesteps: !!float 3e5
  noise_type: ornstein-uhlenbeck
  noise_std: 0.5

# Untested: the other tasks that the zoo lists for TD3, with its budgets.
LunarLanderContinuous-v3: &short
  <<: *tuned
  n_timesteps: !!float 3e5
BipedalWalker-v3: *tuned
BipedalWalkerHardcore-v3:
  <<: *tuned
  n_timesteps: !!float 1e7
AntBulletEnv-v0: *tuned
HalfCheetahBulletEnv-v0: *tuned
HopperBulletEnv-v0: *tuned
HumanoidBulletEnv-v0:
  <<: *tuned
  n_timesteps: !!float 2e6
InvertedDoublePendulumBulletEnv-v0: *tuned
InvertedPendulumSwingupBulletEnv-v0: *short
MinitaurBulletEnv-v0: *tuned
ReacherBulletEnv-v0: *short
Walker2DBulletEnv-v0: *tuned
