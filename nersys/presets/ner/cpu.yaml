# Two hours on two cores at most, for 8,000 labelled and 40,000 unlabelled titles.
encoder:
  layers: 5
# An epoch of DAPT costs about as much as all five teachers, so the time goes on their depth instead.
pretrain:
  dapt: {epochs: 0, batch_size: 64, encoder_lr: 2e-4, evaluations: 4}
  tapt: {epochs: 0, batch_size: 64, encoder_lr: 1e-4, evaluations: 2}
train:
  body: {lstm_layers: 1, lstm_size: 128, dropout: 0.1}
  head: {type: two_step}
  epochs: 3
  min_steps: 300
  encoder_lr: 1.5e-4
  lr: 2e-3
  evaluations: 3
  poly: []
  rdrop: {weight: 0}
  attack: {type: none}
  awp: {gate: never}
tune:
  trials: 4
  space: rates
  titles: 800
distill:
  teachers_per_title: 1
student:
  body: {type: compact}
  epochs: 8
  min_steps: 1000
  batch_size: 32
  lr: 4e-3
  weight_decay: 0.05
  evaluations: 16
