level: 0.05
