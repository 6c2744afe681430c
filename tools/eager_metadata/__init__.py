"""SGLang's metadata formulas as eager PyTorch operations, timed beside `lockstep bench metadata`."""
