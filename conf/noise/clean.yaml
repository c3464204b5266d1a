level: 0.0
