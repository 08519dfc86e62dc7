# The whole recipe. Each key is a setting; see docs/tuning.md.
train.encoder_lr: {low: 1e-5, high: 1e-4, log: true}
train.lr: {low: 3e-4, high: 3e-3, log: true}
train.poly.0: {low: -1.0, high: 4.0}
train.poly.1: {low: 0.0, high: 3.0}
train.rdrop.weight: {low: 0.005, high: 2.0, log: true}
# A share of the run's own dev F1, so the range fits data of any size.
train.awp.threshold: {low: 0.9, high: 0.999, when: {train.awp.gate: relative}}
train.awp.size: {low: 2e-4, high: 1e-2, log: true}
