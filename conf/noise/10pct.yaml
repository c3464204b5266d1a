level: 0.1
