_target_: cltr.click_models.click_model.CascadeModel
sessions: 100000
noise: 0.1
relevant_click: 1.0
graded: false
