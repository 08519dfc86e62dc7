# Under two hours on two AVX2 cores, for 8,000 labelled and 40,000 unlabelled titles.
# The folds do not train the encoder. They read its states, and it gives characters and words their first vectors.
encoder:
  layers: 8
pretrain:
  dapt: {epochs: 0, batch_size: 64, encoder_lr: 2e-4, evaluations: 4}
  tapt: {epochs: 0, batch_size: 64, encoder_lr: 1e-4, evaluations: 2}
train:
  body: {type: contextual, stored_layers: [6, 8], mlm: {epochs: 4, max_steps: 4000}}
  head: {type: two_step}
  epochs: 8
  min_steps: 250
  lr: 3e-3
  weight_decay: 0.05
  evaluations: 6
  poly: [0.0, 0.0]
  rdrop: {weight: 1.0}
  attack: {type: none}
  awp: {gate: never, deadline: 0.33, size: 0.01}
tune:
  trials: 10
  space: contextual
  titles: 1000
  epochs: 4
  recipes: 3
  fewest_dev: 100
finetuned:
  most_characters: 100000
threshold: 0.45
distill:
  titles: 60000
  titles_a_label: 60
  fill: 30000
  crops: 0.2
student:
  body: {type: ngram, width: 144, dilations: [1, 2, 4, 1], lstm: false, vector_size: 64, dropout: 0.1}
  epochs: 7
  min_steps: 300
  max_steps: 13000
  batch_size: 32
  lr: 3e-3
  weight_decay: 0.05
  evaluations: 10
