# For teachers with the contextual body, whose trials take under a minute.
train.lr: {low: 1.5e-3, high: 5e-3, log: true}
train.body.dropout: {low: 0.1, high: 0.35}
train.body.layer: {choices: [6, 8]}
train.poly.0: {low: -0.5, high: 3.0}
train.poly.1: {low: 0.0, high: 2.0}
train.rdrop.weight: {low: 0.3, high: 3.0, log: true}
train.awp.gate: {choices: [never, relative]}
