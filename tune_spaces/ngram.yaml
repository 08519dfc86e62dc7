# For teachers with the ngram body.
train.lr: {low: 1.5e-3, high: 5e-3, log: true}
train.attack.epsilon: {low: 1.0, high: 6.0, log: true, when: {train.attack.type: fgm}}
train.body.dropout: {low: 0.1, high: 0.35}
