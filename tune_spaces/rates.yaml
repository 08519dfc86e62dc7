# Only the learning rates, in the ranges that suit an encoder cut to a few layers.
train.encoder_lr: {low: 8e-5, high: 5e-4, log: true}
train.lr: {low: 7e-4, high: 4e-3, log: true}
