from sb3_composite.mve_td3.mve_td3 import MVETD3
from sb3_composite.mve_td3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["MVETD3", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
