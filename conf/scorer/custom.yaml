# Your own torch.nn.Module. It is called with the number of features, and with any other keys added here.
_target_: null
