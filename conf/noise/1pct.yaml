level: 0.01
