# Two hours on two cores at most, for 8,000 labelled and 40,000 unlabelled titles.
# The encoder is not trained: it gives the characters and words their first vectors.
encoder:
  layers: 8
pretrain:
  dapt: {epochs: 0, batch_size: 64, encoder_lr: 2e-4, evaluations: 4}
  tapt: {epochs: 0, batch_size: 64, encoder_lr: 1e-4, evaluations: 2}
train:
  body: {type: ngram}
  head: {type: two_step}
  epochs: 7
  min_steps: 250
  lr: 3e-3
  weight_decay: 0.05
  evaluations: 4
  poly: []
  rdrop: {weight: 0}
  attack: {type: fgm, epsilon: 3.0}
  awp: {gate: never}
tune:
  trials: 4
  space: ngram
  titles: 1000
  fewest_dev: 100
threshold: 0.45
distill:
  teachers_per_title: 2
  fill: 30000
student:
  body: {type: ngram, width: 144, dilations: [1, 2, 4, 1], lstm: false, vector_size: 64, dropout: 0.1}
  epochs: 6
  min_steps: 300
  batch_size: 32
  lr: 3e-3
  weight_decay: 0.05
  evaluations: 10
