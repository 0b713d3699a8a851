"""Ways to execute a function of tensors: eagerly, from a recording, or compiled."""
