from sb3_composite.td3_delta.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_composite.td3_delta.td3_delta import TD3Delta

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy", "TD3Delta"]
