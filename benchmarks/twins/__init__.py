"""The methods in eager PyTorch, on our weights, to time and test ours against."""
