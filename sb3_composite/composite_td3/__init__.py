from sb3_composite.composite_td3.composite_td3 import CompositeTD3
from sb3_composite.composite_td3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["CnnPolicy", "CompositeTD3", "MlpPolicy", "MultiInputPolicy"]
