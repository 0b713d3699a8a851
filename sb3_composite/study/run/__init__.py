"""What a worker does with a run: build, train, evaluate and save it."""
