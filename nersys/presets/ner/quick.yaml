# Every stage on a small budget: under 20 minutes on two cores for 8,000 labelled and 40,000 unlabelled titles.
data:
  shard_titles: 2048
encoder:
  layers: 1
pretrain:
  dapt: {epochs: 0.15, batch_size: 64, encoder_lr: 4e-4, evaluations: 2}
  tapt: {epochs: 0.25, batch_size: 64, encoder_lr: 2e-4, evaluations: 1}
train:
  body: {lstm_layers: 1, lstm_size: 128, dropout: 0.1}
  head: {type: two_step}
  epochs: 1.5
  min_steps: 150
  encoder_lr: 3e-4
  lr: 2e-3
  evaluations: 3
  poly: []
  rdrop: {weight: 0}
  attack: {type: none}
  awp: {gate: never}
tune:
  trials: 4
  space: rates
  titles: 600
distill:
  teachers_per_title: 1
student:
  body: {type: compact}
  epochs: 2
  min_steps: 400
  batch_size: 32
  lr: 4e-3
  weight_decay: 0.05
  evaluations: 6
