# One network (x, t) -> (u, V), with a penalty on dV/dt.
name: mpinn
