tables: [ppts_1, ppts_2, ppts_3, ppts_4, ppts_5, ppts_6, ppts_7]
