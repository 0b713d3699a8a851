"""A hyperparameter search whose trials are trained on several seeds and tasks by the study launcher."""
