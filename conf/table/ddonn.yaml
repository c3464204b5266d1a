tables: [ddonn_1, ddonn_2, ddonn_3, ddonn_4, ddonn_5, ddonn_6, ddonn_7, ddonn_8, ddonn_9, ddonn_10, ddonn_11]
