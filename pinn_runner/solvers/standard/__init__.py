"""`recipe=standard`, and the models that are a `torch.nn.Module`."""
