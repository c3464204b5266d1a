# ddonn with one head and one data weight.
defaults: [ddonn, _self_]
name: nodd
decomposed: false
