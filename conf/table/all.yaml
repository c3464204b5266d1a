tables: [ppts, ddonn]
