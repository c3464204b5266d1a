name: cpu
